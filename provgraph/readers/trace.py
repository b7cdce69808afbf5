"""Reading logs: into a graph in memory, into a store, or only for their counts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import pyarrow as pa

from provgraph.graph import store
from provgraph.graph.ledger import Ledger
from provgraph.graph.schema import EVENT_SCHEMA
from provgraph.output import PathLike
from provgraph.readers.reading import read_logs

if TYPE_CHECKING:
    import pandas as pd

    from provgraph.graph.provenance import ProvenanceGraph

Inputs: TypeAlias = "PathLike | pd.DataFrame | Iterable[PathLike | pd.DataFrame]"


def read_trace(
    *inputs: Inputs, columns: Mapping[str, str] | None = None, skip_invalid: bool = False
) -> ProvenanceGraph:
    """Return the graph of log files, folders, archives or event tables, or open a store.

    The events of logs are held in memory; for a large log, `ingest` it and read the store.

    Parameters
    ----------
    columns
        An event table's own name for any of its columns, such as `{"time": "ts"}`.
    skip_invalid
        Count damaged records in the ledger and go on, instead of raising InputError.
    """
    import pyarrow.dataset as ds

    from provgraph.graph.provenance import ProvenanceGraph

    logs = _flatten(inputs)
    if folder := _only_store(logs):
        return ProvenanceGraph.open(folder)
    parts: list[pa.Table] = []
    nodes, ledger, mend = read_logs(logs, parts.append, columns or {}, skip_invalid)
    if mend is not None:
        parts = [mend(part) for part in parts]
    events = pa.concat_tables(parts) if parts else EVENT_SCHEMA.empty_table()
    return ProvenanceGraph(nodes, ds.dataset(events), ledger)


def ingest(
    *inputs: Inputs,
    out: PathLike,
    columns: Mapping[str, str] | None = None,
    skip_invalid: bool = False,
) -> Ledger:
    """Stream what `read_trace` reads into a store, in memory that follows entities, not events."""
    with store.creating(out) as writer:
        logs = _flatten(inputs)
        nodes, ledger, mend = read_logs(logs, writer.add_events, columns or {}, skip_invalid)
        if mend is not None:
            writer.rewrite_events(mend)
        writer.finish(nodes, ledger)
    return ledger


def survey(*inputs: Inputs, skip_invalid: bool = False) -> tuple[pa.Table, Ledger]:
    """Return the node table and the ledger of logs or a store, keeping no events."""
    logs = _flatten(inputs)
    if folder := _only_store(logs):
        store.check_events(folder)
        return store.read_nodes(folder), store.read_ledger(folder)
    return read_logs(logs, lambda events: None, {}, skip_invalid)[:2]


def _flatten(inputs: Iterable[Inputs]) -> list[Path | pd.DataFrame]:
    flat: list[Path | pd.DataFrame] = []
    for item in inputs:
        if isinstance(item, str | os.PathLike):
            flat.append(Path(item).expanduser())
        else:
            flat += [item] if hasattr(item, "columns") else _flatten(item)
    return flat


def _only_store(logs: list[Path | pd.DataFrame]) -> Path | None:
    return (
        logs[0]
        if len(logs) == 1 and isinstance(logs[0], Path) and store.is_store(logs[0])
        else None
    )
