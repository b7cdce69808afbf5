"""From a graph or views to a ranking of processes."""

import os
import time
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from provgraph import persist
from provgraph.detect.baseline import Baseline
from provgraph.features.views import VIEW_TITLES, View, Views
from provgraph.labels import Labels, read_labels
from provgraph.output import PathLike, together
from provgraph.workflows.baseline import read_baseline
from provgraph.workflows.inputs import Data, read_inputs
from provgraph.workflows.ranking import ranking_table
from provgraph.workflows.results import check_model_path, prepare_folder, run_record, write_results
from provgraph.workflows.scoring import check_options, parse_kinds, score


def rank(
    data: Data | View | PathLike,
    *,
    method: str = "default",
    labels: Labels | PathLike | Iterable[PathLike] | None = None,
    baseline: Data | View | Baseline | PathLike | None = None,
    kinds: str | Collection[str] = (),
    random_state: int = 0,
    device: str = "auto",
) -> pd.DataFrame:
    """Return every process, the most suspicious first: the table that `provgraph detect` writes.

    Parameters
    ----------
    data
        A graph, one view or several, or the path of any input of the command.
    labels
        Known verdicts, as files or from `read_labels`. The default method spreads them, and the
        classifier of the "causal" method learns from them.
    baseline
        A period known to be normal, in any form that `data` takes, or a `Baseline` or its file.
    kinds
        Kinds of node to rank as well as processes, such as "file" and "socket", or "all".
    """
    if labels is not None and not isinstance(labels, Labels):
        labels = read_labels(labels)
    if isinstance(baseline, str | os.PathLike):
        baseline = read_baseline([Path(baseline)])
    elif isinstance(baseline, View):
        baseline = _as_data(baseline)
    data, kinds = _as_data(data), parse_kinds(kinds)
    scoring = score(
        data,
        method=method,
        labels=labels,
        baseline=baseline,
        kinds=kinds,
        random_state=random_state,
        device=device,
    )
    return ranking_table(data, scoring.scores, scoring.reasons, kinds)


def detect(
    inputs: Sequence[Path],
    out: Path,
    *,
    method: str = "default",
    labels: Sequence[Path] = (),
    baseline: Sequence[Path] = (),
    save_model: Path | None = None,
    kinds: Collection[str] = (),
    random_state: int = 0,
    device: str = "auto",
    skip_invalid: bool = False,
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Rank the processes of `inputs`, write the results to `out`, and return ranking and record.

    `save_model` receives the normal period: the `baseline` if there is one, or else the inputs.
    """
    started = time.perf_counter()
    kinds = parse_kinds(kinds)
    check_options(method, labels=bool(labels), baseline=bool(baseline or save_model), kinds=kinds)
    given = [*inputs, *labels, *baseline]
    prepare_folder(out, given)
    if save_model is not None:
        check_model_path(save_model, out, given)
    known = read_labels(labels) if labels else None
    normal = read_baseline(baseline, skip_invalid=skip_invalid) if baseline else None
    data = read_inputs(inputs, skip_invalid=skip_invalid)
    scoring = score(
        data,
        method=method,
        labels=known,
        baseline=normal,
        kinds=kinds,
        random_state=random_state,
        device=device,
    )
    ranking = ranking_table(data, scoring.scores, scoring.reasons, kinds)
    settings = {"method": method, "seed": random_state, "device": device, "kinds": kinds}
    settings |= {"labels": list(map(str, labels)), "baseline": list(map(str, baseline))}
    run = run_record(data, given, out, {**settings, "skip_invalid": skip_invalid})
    run |= {"details": scoring.details, "seconds": round(time.perf_counter() - started, 2)}
    with together():
        if save_model is not None:
            persist.save_model(normal or Baseline(data), save_model)
        write_results(out, data, ranking, scoring.reasons, run)
    return ranking, run


def _as_data(given: Data | View | PathLike) -> Data:
    if isinstance(given, View):
        return Views(given.split({name: f"{name}:" for name in VIEW_TITLES}) or {"view": given})
    return read_inputs([Path(given)]) if isinstance(given, str | os.PathLike) else given
