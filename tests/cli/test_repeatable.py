"""The same inputs and seed give the same results, and run.json holds what it takes to get them."""

import hashlib
import json
import os
import subprocess
import sys
from importlib.metadata import version

import pandas as pd
import pytest

import provgraph as pg
from provgraph.synthetic import write_demo
from tests.table_data import drifting_alerts

# The files between brackets are given in one order, and then in the opposite one.
LOGS = "[ a/demo.cdm18.bin b/demo.cdm18.bin events.csv ]"
VIEWS = "[ views/ProcessEvent.csv views/ProcessExec.csv views/ProcessNetflow.csv ]"
LABELS = "[ a/demo.labels.csv b/demo.labels.csv ]"
RUNS = {
    "default": f"detect {LOGS} --kinds all",
    "labels": f"detect {LOGS} --labels {LABELS}",
    "views": f"detect {VIEWS}",
    "adaen": f"detect {VIEWS} --method adaen --device cpu",
    "causal": f"detect {LOGS} --method causal --device cpu",
    "hunt": f"hunt {LOGS} --answers {LABELS} --questions 8",
    "triage": "triage alerts.csv --label verdict",
}
MACHINES = {
    "first": {"TZ": "UTC", "PYTHONHASHSEED": "1", "OMP_NUM_THREADS": "1"},
    "second": {"TZ": "NPT-5:45", "PYTHONHASHSEED": "2", "OMP_NUM_THREADS": "2"},
}
PROGRAM = """import json, os, sys
if os.environ["OMP_NUM_THREADS"] == "1" and hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
from provgraph.cli.app import main
for arguments in json.loads(sys.argv[1]):
    try:
        main(arguments)
    except SystemExit as ended:
        assert not ended.code, arguments
"""


def arguments(name, machine):
    parts = [part.split() for part in RUNS[name].replace("]", "[").split("[")]
    if machine == "second":
        parts[1::2] = [files[::-1] for files in parts[1::2]]
    return [word for part in parts for word in part] + ["--seed", "7", "--out", f"{machine}/{name}"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The inputs, and each run's results from each machine."""
    folder = tmp_path_factory.mktemp("runs")
    logs = [write_demo(folder / name, events=400, seed=seed).log for seed, name in enumerate("ab")]
    pg.write_views(pg.process_views(pg.read_trace(logs)), folder / "views")
    (folder / "events.csv").write_text(
        "time,process,type,object\n"
        "2024-03-31 02:30:00,7,write,/tmp/x\n2024-03-31 02:31:00,8,exec,/tmp/x\n"
    )
    alerts = drifting_alerts(1_500)
    alerts["when"] = pd.to_datetime(alerts["when"], unit="s")
    alerts.to_csv(folder / "alerts.csv", index=False)
    for machine, settings in MACHINES.items():
        commands = json.dumps([arguments(name, machine) for name in RUNS])
        # Threads that spin while they wait would starve the tests that run beside these.
        environment = os.environ | settings | {"OMP_WAIT_POLICY": "passive"}
        subprocess.run(
            [sys.executable, "-c", PROGRAM, commands], cwd=folder, env=environment, check=True
        )
    return folder


@pytest.mark.parametrize("name", RUNS)
def test_zone_hash_seed_file_order_and_threads_change_no_result(folder, name):
    first, second = (
        {
            path.name: path.read_text().splitlines()
            for path in (folder / machine / name).iterdir()
            if path.suffix == ".csv" or path.stem == "incidents"
        }
        for machine in MACHINES
    )

    assert len(first.get("ranking.csv") or first["decisions.csv"]) > 30
    assert first == second


@pytest.mark.parametrize("name", RUNS)
def test_the_record_has_versions_inputs_settings_and_seed(folder, name):
    run = json.loads((folder / "first" / name / "run.json").read_text())

    words = arguments(name, "first")
    digests = {
        word: hashlib.sha256((folder / word).read_bytes()).hexdigest()
        for word in words
        if (folder / word).is_file()
    }
    assert {file["path"]: file["sha256"] for file in run["inputs"]} == digests
    assert (run["versions"]["provgraph"], run["seed"]) == (pg.__version__, 7)
    assert run["versions"]["numpy"] == version("numpy")
    options = {word[2:].replace("-", "_") for word in words if word.startswith("--")}
    assert options - run.keys() == {"out"}
