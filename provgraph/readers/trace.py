"""Reading logs into a graph or a store."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from provgraph.errors import InputError
from provgraph.graph import store
from provgraph.graph.batch import Batch
from provgraph.graph.builder import GraphBuilder
from provgraph.graph.ledger import InputLedger, Ledger
from provgraph.graph.schema import EVENT_SCHEMA, NODE_REFERENCES, renumber
from provgraph.output import PathLike
from provgraph.progress import progress
from provgraph.readers.formats import FORMATS, Format, recognise
from provgraph.readers.sources import Source, open_sources, part_order

if TYPE_CHECKING:
    from provgraph.graph.provenance import ProvenanceGraph

Paths = PathLike | Iterable[PathLike]
Change = Callable[[pa.Table], pa.Table]

# Linking is sequential, and keeps up with about this many decoders.
_MAX_WORKERS = 6


def read_trace(*paths: Paths, skip_invalid: bool = False) -> ProvenanceGraph:
    """Return the graph of log files, folders and archives, or open a store.

    The events of logs are held in memory; for a large log, `ingest` it and read the store.
    With `skip_invalid`, damaged records are counted in the ledger instead of raising InputError.
    """
    import pyarrow.dataset as ds

    from provgraph.graph.provenance import ProvenanceGraph

    files = _flatten(paths)
    if len(files) == 1 and store.is_store(files[0]):
        return ProvenanceGraph.open(files[0])
    parts: list[pa.Table] = []
    nodes, ledger, change = _build(files, parts.append, skip_invalid)
    if change is not None:
        parts = [change(part) for part in parts]
    events = pa.concat_tables(parts) if parts else EVENT_SCHEMA.empty_table()
    return ProvenanceGraph(nodes, ds.dataset(events), ledger)


def ingest(*paths: Paths, out: PathLike, skip_invalid: bool = False) -> Ledger:
    """Stream logs into a store at `out`, in memory that follows entities and not events."""
    with store.creating(out) as writer:
        nodes, ledger, change = _build(_flatten(paths), writer.add_events, skip_invalid)
        if change is not None:
            writer.rewrite_events(change)
        writer.finish(nodes, ledger)
    return ledger


def survey(*paths: Paths, skip_invalid: bool = False) -> tuple[pa.Table, Ledger]:
    """Return the node table and the ledger of logs or a store, keeping no events."""
    files = _flatten(paths)
    if len(files) == 1 and store.is_store(files[0]):
        store.check_events(files[0])
        return store.read_nodes(files[0]), store.read_ledger(files[0])
    return _build(files, lambda events: None, skip_invalid)[:2]


def _flatten(paths: Iterable[Paths]) -> list[Path]:
    groups = ([group] if isinstance(group, str | os.PathLike) else group for group in paths)
    return [Path(path).expanduser() for group in groups for path in group]


def _build(
    paths: list[Path], emit: Callable[[pa.Table], None], skip_invalid: bool
) -> tuple[pa.Table, Ledger, Change | None]:
    """Return the nodes, the ledger and, if emitted events are outdated, how to mend them."""
    if stores := [path for path in paths if store.is_store(path)]:
        raise InputError(f"{stores[0]}: is a store, which is read alone; give the logs instead")
    builder, ledger = GraphBuilder(emit), Ledger()
    with open_sources(paths) as sources:
        by_format, unreadable = _sort_out(sources, ledger)
        if not by_format and not unreadable:
            raise InputError(f"{', '.join(map(str, paths)) or 'no input'}: holds no log")
        entries = {entry.name: entry for entry in ledger.inputs}

        def add(batch: Batch) -> None:
            if batch.problems and not skip_invalid:
                cause = next(
                    (s.damage for s in sources if s.name == batch.source and s.damage), None
                )
                raise InputError(
                    f"{cause or batch.problems[0]}. With --skip-invalid, the readable rest is kept."
                )
            entries[batch.source].add(batch)
            builder.add(batch)

        for source in unreadable:
            add(Batch(source.name, 0, problems=[source.damage or _not_a_log(source)]))
        with progress("Reading", sum(source.size for source in sources)) as advance:
            for log_format, group in by_format.items():
                for source in group:
                    source.on_read = advance
                for batch in _in_order(log_format.read(group)):
                    add(batch)
                for source in group:
                    if source.damage:
                        add(Batch(source.name, 0, problems=[source.damage]))
    _check_result(ledger)

    nodes, new_rows = builder.finish(ledger)
    if new_rows is None:
        return nodes, ledger, None
    return nodes, ledger, partial(renumber, columns=NODE_REFERENCES, new_rows=pa.array(new_rows))


def _sort_out(
    sources: list[Source], ledger: Ledger
) -> tuple[dict[Format, list[Source]], list[Source]]:
    """Enter the sources in the ledger; return the logs, and what should be a log but is not."""
    formats = [recognise(source) for source in sources]
    series = [part_order(s.name)[0] for s, found in zip(sources, formats, strict=True) if found]
    by_format: dict[Format, list[Source]] = {}
    unreadable = []
    for source, found in zip(sources, formats, strict=True):
        is_part = part_order(source.name)[0] in series
        if found:
            by_format.setdefault(found, []).append(source)
        elif source.damage or (source.head and is_part):
            unreadable.append(source)
        elif source.named and not is_part:
            raise InputError(_not_a_log(source))
        else:
            ledger.ignored.append(source.name)
            continue
        ledger.inputs.append(InputLedger(source.name, found.name if found else "unreadable"))
    return by_format, unreadable


def _not_a_log(source: Source) -> str:
    if not source.head.strip():
        return f"{source.name}: is empty"
    return (
        f"{source.name}: not a log that provgraph reads "
        f"({', '.join(known.name for known in FORMATS)}); it begins {source.head[:24]!r}"
    )


def _in_order(tasks: Iterator[Callable[[], Batch]]) -> Iterator[Batch]:
    """Run tasks on threads, a few ahead of the consumer."""
    n_workers = min(os.cpu_count() or 1, _MAX_WORKERS)
    running: deque[Future[Batch]] = deque()
    with ThreadPoolExecutor(n_workers) as executor:
        for task in tasks:
            running.append(executor.submit(task))
            if len(running) > n_workers + 1:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def _check_result(ledger: Ledger) -> None:
    problems = [problem for entry in ledger.inputs for problem in entry.problems]
    if problems and ledger.records == sum(ledger.skipped.values()):
        raise InputError(f"{problems[0]}. No record was readable.")
    # DARPA ships each topic twice, as Avro and as JSON; reading both would double every event.
    seen: dict[tuple[int | None, ...], InputLedger] = {}
    for entry in ledger.inputs:
        twin = seen.setdefault((entry.events, entry.start, entry.end), entry)
        if entry.events and {twin.format, entry.format} == {"CDM Avro", "CDM JSON"}:
            raise InputError(f"{twin.name} and {entry.name} hold the same events; give only one")
