import json

import pandas as pd
import pytest

from provgraph.synthetic import write_demo
from tests.explain.scene import Scene, id_of


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return write_demo(tmp_path_factory.mktemp("demo"), events=6000).log


def test_explain_agrees_with_detect(cli, log, tmp_path):
    assert cli("detect", log, "--out", tmp_path).status == 0
    incident = json.loads((tmp_path / "incidents.json").read_text())[0]
    node = incident["alerts"][0]
    row = pd.read_csv(tmp_path / "ranking.csv", index_col="id").loc[node]

    found = json.loads(cli("explain", log, "--node", f"{{{node.upper()}}}", "--json").out)
    text = cli("explain", log, "--node", node).out

    assert (found["rank"], found["score"]) == (row["rank"], pytest.approx(row["score"]))
    assert found["incident"] == incident
    assert found["parents"][0]["id"] in [each["id"] for each in found["backward"]["nodes"]]
    reason = found["reasons"][0]
    assert f"{reason['text']}  [{log}, record {reason['record']}]" in text
    assert f"entry point: {incident['entry']['text']}" in text


def test_a_file_is_traced_and_its_text_cannot_drive_the_terminal(cli, tmp_path):
    scene = Scene()
    hub, file = scene.node("process", "daemon"), scene.node("file", "/x\x1b]0;title\x07")
    scene.do(scene.spawn(hub, "writer\x1b[2J"), "WRITE", file)
    scene.do(scene.spawn(hub, "reader"), "READ", file)
    scene.graph().save(tmp_path / "store")

    status, out, _ = cli("explain", tmp_path / "store", "--node", id_of(file))

    backward, forward = (part.splitlines()[1:] for part in out.split("\n\n")[1:])
    assert status == 0
    assert [line.split("Z  ")[1] for line in backward] == [
        r"write: process writer\x1b[2J",
        "  fork: process daemon",
    ]
    assert [line.split("Z  ")[1] for line in forward] == ["read: process reader"]
    assert out.replace("\n", "").isprintable()


def test_views_give_rank_and_attributes(cli, tmp_path):
    (tmp_path / "ProcessEvent.csv").write_text("Object_ID,read,fork\na,1,1\nb,1,0\nc,1,0\n")

    out = cli("explain", tmp_path / "ProcessEvent.csv", "--node", "A", "--method", "avf").out

    assert "rank     1 of 3" in out
    assert "fork (in 1 of 3 processes)" in out


def test_an_unknown_id_is_one_message(cli, log):
    status, out, err = cli("explain", log, "--node", "nothing")

    assert (status, out, err.count("\n")) == (2, "", 1)
    assert "no node has the id 'nothing'" in err


def test_skipped_damage_is_told(cli, log, tmp_path):
    cut = tmp_path / "cut.bin"
    cut.write_bytes(log.read_bytes()[:-500])
    node = pd.read_csv(log.with_name("demo.labels.csv"))["uuid"][0]
    outcome = cli("explain", cut, "--node", node, "--skip-invalid")
    assert outcome.status == 0
    assert "cut.bin: cut off" in outcome.err
