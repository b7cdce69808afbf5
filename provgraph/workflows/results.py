"""The files that `detect` and `hunt` leave in their folder."""

import json
import platform
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

import provgraph
from provgraph.errors import InputError
from provgraph.explain import INCIDENT_FILES, export_incidents
from provgraph.features.views import Views
from provgraph.output import protect_inputs, replacing, require_folder
from provgraph.report import write_report
from provgraph.tables import write_table
from provgraph.workflows.inputs import Data, describe_files, input_files
from provgraph.workflows.summary import summarise

RESULT_FILES = ("ranking.csv", "run.json", "report.html", *INCIDENT_FILES)
STATE_FILES = ("verdicts.csv", "hunt.json")

_LIBRARIES = ("numba", "numpy", "pandas", "pyarrow", "scikit-learn", "scipy", "torch")


def prepare_folder(out: Path, inputs: Sequence[Path]) -> None:
    """Refuse, before any long work, a folder that the results cannot or must not go to."""
    require_folder(out)
    protect_inputs([out / name for name in RESULT_FILES], inputs)


def check_model_path(path: Path, out: Path, inputs: Sequence[Path]) -> None:
    """Refuse to save a model over a folder, a result or an input."""
    if path.is_dir() or path.resolve() in {out.resolve(), *_own_files(out)}:
        raise InputError(
            f"{path}: is a folder or one of the results; --save-model takes a new file"
        )
    protect_inputs([path], input_files(inputs))


def run_record(
    data: Data, inputs: Sequence[Path], out: Path, settings: dict[str, Any]
) -> dict[str, Any]:
    """Return what it takes to repeat a run: settings, versions, and inputs with their digests."""
    versions = {"provgraph": provgraph.__version__, "python": platform.python_version()}
    # `out` may lie within a folder of logs. The report keeps verdicts under the inputs' digests,
    # which must therefore not change from run to run.
    own = _own_files(out)
    files = [file for file in input_files(inputs) if file in inputs or file.resolve() not in own]
    record = {
        **settings,
        "versions": versions | {name: version(name) for name in _LIBRARIES},
        "inputs": describe_files(files),
    }
    if isinstance(data, Views):
        return record | {"views": {name: list(view.shape) for name, view in data.items()}}
    return record | {"log": summarise(data.node_table, data.ledger)}


def write_results(
    out: Path, data: Data, ranking: pd.DataFrame, reasons: pd.DataFrame | None, run: dict[str, Any]
) -> None:
    """Write `RESULT_FILES`. None replaces an earlier one until all are whole; run.json is last."""
    with (
        replacing(out / "run.json") as record,
        replacing(out / "ranking.csv") as table,
        replacing(out / "report.html") as report,
    ):
        record.write_text(json.dumps(run, indent=2) + "\n")
        write_table(ranking, table)
        incidents = write_report(report, data, ranking, reasons, run)
        if not isinstance(data, Views):
            export_incidents(out, incidents)
        elif _holds_results_of_a_log(out):
            # Their incidents would pass for this run's.
            for name in INCIDENT_FILES:
                (out / name).unlink(missing_ok=True)


def _own_files(out: Path) -> set[Path]:
    return {(out / name).resolve() for name in (*RESULT_FILES, *STATE_FILES)}


def _holds_results_of_a_log(out: Path) -> bool:
    try:
        run = json.loads((out / "run.json").read_bytes())
        return "provgraph" in run["versions"] and "log" in run
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return False
