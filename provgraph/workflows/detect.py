"""From a graph or views to a ranking of processes, and to the files of a run."""

import json
import platform
import time
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import provgraph
from provgraph import registry
from provgraph.errors import InputError
from provgraph.features.views import Views, process_views
from provgraph.graph.provenance import ProvenanceGraph
from provgraph.labels import Labels, read_labels
from provgraph.output import protect_inputs, replacing
from provgraph.tables import write_table
from provgraph.workflows.inputs import Data, describe_files, input_files, read_inputs
from provgraph.workflows.summary import summarise

METHODS = ("default", "causal", *registry.VIEW_DETECTORS)
RESULT_FILES = ("ranking.csv", "run.json")

_LIBRARIES = ("numba", "numpy", "pandas", "pyarrow", "scikit-learn", "scipy", "torch")


class Scoring(NamedTuple):
    """One score per process, in the order of the graph's nodes or the views' rows.

    `reasons` has `node` (a row of the graph's nodes, or of the views), `event` (the row of the
    graph's events that is the evidence, or -1), `signal`, `weight` and `text`, the heaviest first
    for each node. It is None for methods that give no reasons.
    """

    scores: np.ndarray
    details: dict[str, Any]
    reasons: pd.DataFrame | None = None


def rank(
    data: Data,
    *,
    method: str = "default",
    labels: Labels | None = None,
    random_state: int = 0,
    device: str = "auto",
) -> pd.DataFrame:
    """Return every process, the most suspicious first: the table that `provgraph detect` writes.

    `labels`, from `read_labels`, teach the classifier of the "causal" method.
    """
    scoring = score(data, method=method, labels=labels, random_state=random_state, device=device)
    return ranking_table(data, scoring.scores)


def score(
    data: Data, *, method: str, labels: Labels | None, random_state: int, device: str
) -> Scoring:
    """Score each process with the named method."""
    _check_method(method, labels is not None)
    if isinstance(data, ProvenanceGraph) and not len(data.rows_of_kind("process")):
        raise InputError(f"{data.ledger.inputs[0].name}: holds no process to rank")
    if method in ("default", "causal"):
        from provgraph.workflows.causal import causal_scores

        if isinstance(data, Views):
            raise InputError("the causal method needs the events of a log; views hold none")
        result = causal_scores(data, labels=labels, random_state=random_state, device=device)
        return Scoring(result.scores[data.rows_of_kind("process")], result.details)
    view = (data if isinstance(data, Views) else process_views(data)).joined
    detector = registry.create(
        registry.VIEW_DETECTORS, method, random_state=random_state, device=device
    )
    return Scoring(detector.fit(view).anomaly_score(view), {"parameters": detector.get_params()})


def ranking_table(data: Data, scores: np.ndarray) -> pd.DataFrame:
    """Return `rank`, `id`, `score`, `name` and, from a graph, more; ties are listed by id."""
    if isinstance(data, Views):
        table = pd.DataFrame({"id": data.ids, "name": ""})
    else:
        rows = data.rows_of_kind("process")
        columns = ["id", "name", "host", "pid", "user", "command_line", "start", "parent"]
        table = data.nodes[columns].iloc[rows]
        table["parent_name"] = data.nodes["name"].array.take(data.parents[rows], allow_fill=True)
    table.insert(1, "score", np.asarray(scores, dtype=float))
    table = table.sort_values(["score", "id"], ascending=[False, True], ignore_index=True)
    table.insert(0, "rank", np.arange(1, len(table) + 1))
    return table


def detect(
    inputs: Sequence[Path],
    out: Path,
    *,
    method: str = "default",
    labels: Sequence[Path] = (),
    random_state: int = 0,
    device: str = "auto",
    skip_invalid: bool = False,
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Rank the processes of `inputs`, write the results to `out`, and return ranking and record."""
    started = time.perf_counter()
    _check_method(method, bool(labels))
    prepare_folder(out, [*inputs, *labels])
    known = read_labels(labels) if labels else None
    data = read_inputs(inputs, skip_invalid=skip_invalid)
    scoring = score(data, method=method, labels=known, random_state=random_state, device=device)
    ranking = ranking_table(data, scoring.scores)
    settings = {"method": method, "seed": random_state, "device": device}
    run = run_record(data, [*inputs, *labels], {**settings, "skip_invalid": skip_invalid})
    run |= {"details": scoring.details, "seconds": round(time.perf_counter() - started, 2)}
    write_results(out, ranking, run)
    return ranking, run


def prepare_folder(out: Path, inputs: Sequence[Path]) -> None:
    """Refuse, before any long work, a folder that the results cannot or must not go to."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: is a file; --out takes a folder")
    protect_inputs([out / name for name in RESULT_FILES], inputs)


def run_record(data: Data, inputs: Sequence[Path], settings: dict[str, Any]) -> dict[str, Any]:
    """Return what it takes to repeat a run: settings, versions, and inputs with their digests."""
    versions = {"provgraph": provgraph.__version__, "python": platform.python_version()}
    record = {
        **settings,
        "versions": versions | {name: version(name) for name in _LIBRARIES},
        "inputs": describe_files(input_files(inputs)),
    }
    if isinstance(data, Views):
        return record | {"views": {name: list(view.shape) for name, view in data.items()}}
    return record | {"log": summarise(data.node_table, data.ledger)}


def write_results(out: Path, ranking: pd.DataFrame, run: dict[str, Any]) -> None:
    """Write `RESULT_FILES`; the record of a run appears only after its ranking."""
    with replacing(out / "run.json") as scratch:
        scratch.write_text(json.dumps(run, indent=2) + "\n")
        write_table(ranking, out / "ranking.csv")


def _check_method(method: str, has_labels: bool) -> None:
    if method not in METHODS:
        raise InputError(f"unknown method {method!r}; choose one of {', '.join(METHODS)}")
    if has_labels and method not in ("default", "causal"):
        raise InputError(f"method {method} learns from no labels; causal does")
