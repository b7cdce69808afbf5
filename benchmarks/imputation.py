"""Imputation error on real captures: `python -m benchmarks.imputation`.

Each finished run is appended to the results file, so an interrupted benchmark resumes. Delete
that file after changing an imputer.
"""

import argparse
import itertools
import json
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pandas as pd

import provgraph as pg
from benchmarks import imputation_protocols as protocols
from benchmarks.measure import DATA
from provgraph.base import Imputer
from provgraph.features.events import event_table
from provgraph.impute import CausalImputer
from provgraph.registry import IMPUTERS, create

CAPTURES = {
    "cdm17": "cdm/cadets/cdm17/BasicOps.cdm.bin",
    "cdm18": "cdm/cadets/cdm18/git_client_cloneFreeBSD.cdm.bin",
    "cdm20": "cdm/cadets/cdm20/BasicOps.cdm.bin",
    "e1_stretch": "cadets-sensor/e1_stretch.json.xz",
}
RATES = (0.04, 0.08, 0.12, 0.16, 0.2)
METHODS = ("mean", "linear", "em", "mice", "gain", "trees", "trees+neighbours", "causal")
ABLATIONS = {
    "no LiNGAM term": {"causality": 0.0},
    "no graph context": {"graph_context": False},
    "uniform sampling": {"sampling": "uniform"},
}
# Ablations and the realistic protocol run on these alone, at the highest rate.
CLOSER_LOOK = ("cdm20", "e1_stretch")
PAPER_ROWS = 20_000
REALISTIC_ROWS = 5_000


class Case(NamedTuple):
    """One run. `loss` is "paper", or one of the realistic losses."""

    loss: str
    capture: str
    rate: float
    seed: int
    method: str


def cases(n_seeds: int) -> Iterator[Case]:
    for seed, capture in itertools.product(range(n_seeds), CAPTURES):
        yield from (Case("paper", capture, rate, seed, m) for rate in RATES for m in METHODS)
        if capture not in CLOSER_LOOK:
            continue
        yield from (Case("paper", capture, RATES[-1], seed, name) for name in ABLATIONS)
        for loss in protocols.LOSSES:
            yield from (Case(loss, capture, RATES[-1], seed, method) for method in METHODS)


@cache
def _events(capture: str) -> pd.DataFrame:
    return event_table(pg.read_trace(DATA / CAPTURES[capture]))


def events(capture: str, max_rows: int = PAPER_ROWS) -> pd.DataFrame:
    """Return the middle `max_rows` events of a capture."""
    table = _events(capture)
    start = max(0, (len(table) - max_rows) // 2)
    return table[start : start + max_rows].reset_index(drop=True)


def imputer(method: str, seed: int) -> Imputer:
    if method in ABLATIONS:
        return CausalImputer(**ABLATIONS[method], random_state=seed)
    if method in IMPUTERS:
        return create(IMPUTERS, method, random_state=seed)
    return protocols.BoostedTrees(neighbours=method != "trees", random_state=seed)


def measure(case: Case) -> dict:
    if case.loss == "paper":
        truth = protocols.paper_table(events(case.capture))
        hidden = protocols.random_mask(truth, case.rate, case.seed)
        visible, errors = truth.mask(hidden), protocols.paper_errors
    else:
        truth = events(case.capture, REALISTIC_ROWS)
        hidden = protocols.realistic_mask(truth, case.loss, case.rate, case.seed)
        visible, errors = protocols.hide(truth, hidden), protocols.realistic_errors
    model = imputer(case.method, case.seed)
    start = time.process_time()
    filled = model.fit_transform(visible)
    return {"seconds": time.process_time() - start} | errors(truth, filled, hidden)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=Path("build/imputation.jsonl"))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", nargs="*", help="Run only these methods; none just reports.")
    parser.add_argument("--plots", type=Path, help="A folder for the plots.")
    arguments = parser.parse_args()

    arguments.results.parent.mkdir(parents=True, exist_ok=True)
    with arguments.results.open("a+") as file:
        file.seek(0)
        done = {Case(*(row[name] for name in Case._fields)) for row in map(json.loads, file)}
        for case in cases(arguments.seeds):
            if case not in done and (arguments.only is None or case.method in arguments.only):
                print(json.dumps(case._asdict() | measure(case)), file=file, flush=True)

    from benchmarks import imputation_report as report

    results = pd.read_json(arguments.results, lines=True, precise_float=True)
    report.print_tables(results, METHODS)
    if arguments.plots:
        report.plot_errors(results, METHODS, arguments.plots / "imputation-errors.png")
        report.plot_values(events("cdm17"), arguments.plots / "imputation-values.png")


if __name__ == "__main__":
    main()
