"""A log in parts whose later ones depend on the earlier, and ways to compare stores."""

import pandas as pd

import provgraph as pg
from tests.readers.cdm_logs import entity, event, process, reads, write_avro


def write_days(folder):
    """Return four parts. Each needs what those before it declared, named or left open."""
    folder.mkdir()
    days = [
        [
            entity("Principal", "root", userId="0", username="root"),
            process("main", cid=1),
            process("early thread", type="SUBJECT_THREAD", parentSubject="main"),
            event("OPEN", "main", "secret", "/etc/secret", exec="sh"),
            event("WRITE", "late thread", "tool", "/tmp/tool"),
        ],
        [
            event("READ", "early thread", "secret"),
            process("child", parentSubject="late thread", localPrincipal="root"),
        ],
        [
            process("late thread", type="SUBJECT_THREAD", parentSubject="main"),
            entity("IpcObject", "pipe"),
        ],
        [event("EXECUTE", "child", "pipe", "/tmp/tool"), event("READ", "late thread", "tool")],
    ]
    return [
        write_avro(folder / f"day.bin.{number}", [*records, *reads(900, 1000 * number)])
        for number, records in enumerate(days, 1)
    ]


def files_of(store):
    return {
        str(path.relative_to(store)): path.read_bytes()
        for path in store.rglob("*")
        if path.is_file()
    }


def assert_same_graph(store, expected):
    found = pg.read_trace(store)
    assert found.node_table.equals(expected.node_table)
    assert found.ledger == expected.ledger
    pd.testing.assert_frame_equal(found.events, expected.events)
