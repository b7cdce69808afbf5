"""What a log holds, in counts: the work of `info`, and the end of `ingest`."""

from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from provgraph.graph.ledger import Ledger


def summarise(nodes: pa.Table, ledger: Ledger) -> dict[str, Any]:
    """Return counts and time spans, of the whole and per input, ready for JSON."""
    kinds = {row["values"]: row["counts"] for row in pc.value_counts(nodes["kind"]).to_pylist()}
    n_skipped = sum(ledger.skipped.values())
    return {
        "records": ledger.records,
        "kept": ledger.records - n_skipped,
        "skipped": n_skipped,
        "skipped_by_reason": ledger.skipped,
        "events": sum(entry.events for entry in ledger.inputs),
        "processes": kinds.get("process", 0),
        "nodes": nodes.num_rows,
        "nodes_by_kind": dict(sorted(kinds.items())),
        "placeholders": ledger.placeholders,
        "folded": ledger.folded,
        "redeclared": ledger.redeclared,
        "start": time_text(min((e.start for e in ledger.inputs if e.start), default=None)),
        "end": time_text(max((e.end for e in ledger.inputs if e.end), default=None)),
        "inputs": [
            {**vars(entry), "start": time_text(entry.start), "end": time_text(entry.end)}
            for entry in ledger.inputs
        ],
        "ignored": ledger.ignored,
    }


def time_text(nanoseconds: int | None) -> str | None:
    """Return a time in ISO 8601, with all its digits.

    >>> time_text(1523028709896164074)
    '2018-04-06T15:31:49.896164074Z'
    """
    if nanoseconds is None:
        return None
    seconds, fraction = divmod(nanoseconds, 10**9)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{fraction:09}Z"
