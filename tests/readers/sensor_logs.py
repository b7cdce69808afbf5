"""A small log of the CADETS sensor, for tests."""

import json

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


def served_shell():
    """Return the text of a log in which a web server starts a shell and writes to it."""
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
    return "[\n  " + "\n, ".join(map(json.dumps, records)) + "\n\n]\n"
