import json

import pandas as pd

import provgraph as pg
from tests.readers.cdm_logs import START, node_id


def call(name, subject, program, **fields):
    fields = {k: node_id(v) if "uuid" in k else v for k, v in fields.items()}
    common = {"time": START, "pid": 7, "uid": 80, "exec": program, "retval": 0}
    return {
        "event": f"audit:event:aue_{name}:",
        "subjprocuuid": node_id(subject),
        **common,
        **fields,
    }


def test_sensor_calls_become_the_same_events_as_in_cdm(tmp_path):
    peer = {"address": "192.0.2.9", "port": 51000}
    records = [
        call("accept", "server", "nginx", arg_objuuid1="listener", arg_objuuid2="flow", **peer),
        call("pipe", "server", "nginx", ret_objuuid1="near", ret_objuuid2="far"),
        call("fork", "server", "nginx", ret_objuuid1="child", ret_objuuid2="thread", arg_pid=8),
        call("execve", "child", "nginx", arg_objuuid1="sh", upath1="/bin/sh", cmdline="sh -i"),
        call("write", "server", "nginx", arg_objuuid1="near", fdpath="<unknown>", retval=3),
        call("read", "child", "sh", arg_objuuid1="far", retval=3, uid=0),
        {"event": "fbt:kernel:syncache_expand:", "time": START, "so_uuid": node_id("flow"),
         "laddr": "198.51.100.1", "lport": 80, "faddr": "192.0.2.9", "fport": 51000},
    ]  # fmt: skip
    log = tmp_path / "trace.json"
    log.write_text("[\n  " + "\n, ".join(map(json.dumps, records)) + "\n\n]\n")

    graph = pg.read_trace(log)

    nodes, events = graph.nodes.set_index("id"), graph.events
    assert (graph.ledger.records, graph.ledger.placeholders) == (7, 0)
    assert events["record"].tolist() == list(range(2, 9))
    assert nodes["kind"].tolist() == ["process", "socket", "socket", "pipe", "process", "file"]
    child = nodes.loc[node_id("child")]
    assert (list(child["names"]), child["command_line"]) == (["nginx", "sh"], "sh -i")
    assert (child["parent"], child["pid"], child["user"]) == (node_id("server"), 8, "0")
    assert nodes.loc[node_id("flow"), ["name", "local_port"]].tolist() == ["192.0.2.9:51000", 80]
    assert events["object"][4] == events["object"][5]
    assert events["size"].fillna(-1).tolist() == [-1, -1, -1, -1, 3, 3, -1]


def test_sensor_json_agrees_with_its_official_translation(real_data):
    def processes(path):
        nodes = pg.read_trace(real_data(path)).nodes
        nodes = nodes[nodes["kind"] == "process"].set_index("id").sort_index()
        columns = ["parent", "name", "pid", "user", "command_line", "start"]
        return nodes[columns].assign(names=nodes["names"].map(tuple))

    sensor = processes("cadets-sensor/trace_clientAndServGit.json.xz")

    assert len(sensor) == 16
    pd.testing.assert_frame_equal(
        sensor, processes("cdm/cadets/cdm18/trace_clientAndServGit.cdm.bin")
    )
