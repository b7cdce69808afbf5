import json
import subprocess
import sys

from tests.readers.cdm_logs import entity, reads, write_avro


def test_help_imports_nothing_heavy():
    program = (
        "import sys\nfrom provgraph.cli.app import main\n"
        "try:\n    main(['--help'])\n"
        "finally:\n    print({'torch', 'pandas', 'sklearn', 'numba'} & sys.modules.keys())"
    )
    shown = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    assert "ingest" in shown
    assert shown.splitlines()[-1] == "set()"


def test_a_store_reports_the_same_counts_as_its_log(cli, tmp_path):
    log = write_avro(tmp_path / "log.bin", [entity("TimeMarker", "t"), *reads(100)])

    assert cli("ingest", log, "--out", tmp_path / "store").status == 0
    of_log, of_store = (json.loads(cli("info", p, "--json").out) for p in (log, tmp_path / "store"))

    assert of_log == of_store
    counts = [of_log[name] for name in ("records", "events", "processes", "nodes", "skipped")]
    assert counts == [101, 100, 7, 57, 1]
    assert of_log["start"] == of_log["inputs"][0]["start"] == "2018-04-06T07:33:20.000000001Z"
    assert of_log["end"] == "2018-04-06T07:33:20.000000100Z"


def test_info_counts_the_processes_of_views(cli, tmp_path):
    (tmp_path / "ProcessEvent.csv").write_text("Object_ID,EVENT_READ,EVENT_EXIT\na,1,0\nb,1,1\n")
    (tmp_path / "ProcessExec.csv").write_text("Object_ID,sh\nc,1\n")

    summary = json.loads(cli("info", tmp_path, "--json").out)

    assert (summary["processes"], summary["views"]) == (3, {"PE": [2, 2], "PX": [1, 1]})
    write_avro(tmp_path / "log.bin", reads(5))
    assert "holds both views and the log" in cli("info", tmp_path).err


def test_damage_is_one_message_or_with_skip_invalid_a_warning(cli, tmp_path):
    log = write_avro(tmp_path / "log\x1b[2J.bin", reads(500))
    log.write_bytes(log.read_bytes()[:-500])

    refused = cli("ingest", log, "--out", tmp_path / "store")
    assert (refused.status, refused.err.count("\n")) == (2, 1)
    assert not (tmp_path / "store").exists()

    kept = cli("ingest", log, "--out", tmp_path / "store", "--skip-invalid")
    assert kept.status == 0
    assert "log\\x1b[2J.bin: cut off near byte offset" in kept.err
    assert "\x1b" not in refused.err + kept.err + kept.out
