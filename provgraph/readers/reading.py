"""One reading, from inputs to the builder: what each input is, and the account of its records."""

from __future__ import annotations

import codecs
import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from provgraph.errors import InputError
from provgraph.graph.batch import Batch, Task
from provgraph.graph.builder import GraphBuilder
from provgraph.graph.ledger import InputLedger, Ledger
from provgraph.graph.schema import NODE_REFERENCES, renumber
from provgraph.graph.store import is_store
from provgraph.progress import progress
from provgraph.readers.formats import FORMATS, Format, recognise
from provgraph.readers.sources import Source, open_sources, part_order
from provgraph.tables import is_table

if TYPE_CHECKING:
    import pandas as pd

# Linking is sequential, and keeps up with about this many decoders.
_MAX_WORKERS = 6
_EVENT_TABLE = "event table"


class Reading(NamedTuple):
    """`mend`, if there is one, must be applied to each table of events that was emitted."""

    nodes: pa.Table
    ledger: Ledger
    mend: Callable[[pa.Table], pa.Table] | None


def read_logs(
    inputs: list[Path | pd.DataFrame],
    emit: Callable[[pa.Table], None],
    columns: Mapping[str, str],
    skip_invalid: bool,
) -> Reading:
    """Read all inputs, passing their events to `emit` a table at a time."""
    paths = [item for item in inputs if isinstance(item, Path)]
    frames = [item for item in inputs if not isinstance(item, Path)]
    if stores := [path for path in paths if is_store(path)]:
        raise InputError(f"{stores[0]}: is a store, which is read alone; give the logs instead")

    builder, ledger = GraphBuilder(emit), Ledger()
    with open_sources(paths) as sources:
        formats = _sort_out(sources, ledger, columns)
        tables = {f"DataFrame {number}": frame for number, frame in enumerate(frames, 1)}
        ledger.inputs += [InputLedger(name, _EVENT_TABLE) for name in tables]
        if not ledger.inputs:
            raise InputError(f"{', '.join(map(str, paths)) or 'the input'}: holds no log")
        entries = {entry.name: entry for entry in ledger.inputs}
        for batch in _batches(formats, tables, columns):
            if batch.problems and not skip_invalid:
                # A stream that broke off is the cause of whatever its last record lacks.
                causes = [s.damage for s in sources if s.name == batch.source and s.damage]
                cause = (causes or batch.problems)[0]
                raise InputError(f"{cause}. With --skip-invalid, the readable rest is kept.")
            entries[batch.source].add(batch)
            builder.add(batch)
    _check_result(ledger, {source.name: source.head for source in sources})

    nodes, new_rows = builder.finish(ledger)
    if new_rows is None:
        return Reading(nodes, ledger, None)
    mend = partial(renumber, columns=NODE_REFERENCES, new_rows=pa.array(new_rows))
    return Reading(nodes, ledger, mend)


def _sort_out(
    sources: list[Source], ledger: Ledger, columns: Mapping[str, str]
) -> dict[Format, list[Source]]:
    """Enter the sources in the ledger, and return those to be read, by format."""
    found = [recognise(source) for source in sources]
    series = [part_order(s.name)[0] for s, known in zip(sources, found, strict=True) if known]
    # What ought to be a log and is not comes first, so that its error comes at once.
    unreadable = Format("unreadable", bool, lambda sources: iter(()))
    table = Format(_EVENT_TABLE, bool, partial(_table_tasks, columns=columns))
    formats: dict[Format, list[Source]] = {unreadable: []}
    for source, known in zip(sources, found, strict=True):
        is_part = part_order(source.name)[0] in series
        if known is None and (source.damage or (is_part and source.head)):
            known, source.damage = unreadable, source.damage or _not_a_log(source)
        elif known is None and source.named and not is_part:
            if not is_table(source.name):
                raise InputError(_not_a_log(source))
            known = table
        if known is None:
            ledger.ignored.append(source.name)
        else:
            formats.setdefault(known, []).append(source)
            ledger.inputs.append(InputLedger(source.name, known.name))
    return formats


def _not_a_log(source: Source) -> str:
    if not source.head.strip():
        return f"{source.name}: is empty"
    if source.head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return f"{source.name}: is UTF-16 text; save it as UTF-8"
    return (
        f"{source.name}: not a log that provgraph reads "
        f"({', '.join(known.name for known in FORMATS)}); it begins {source.head[:24]!r}"
    )


def _batches(
    formats: dict[Format, list[Source]], tables: dict[str, pd.DataFrame], columns: Mapping[str, str]
) -> Iterator[Batch]:
    n_bytes = sum(source.size for group in formats.values() for source in group)
    with progress("Reading", n_bytes) as advance:
        for known, group in formats.items():
            for source in group:
                source.on_read = advance
            yield from _in_order(known.read(group))
            yield from (Batch(s.name, 0, problems=[s.damage]) for s in group if s.damage)
    for name, frame in tables.items():
        from provgraph.readers.event_table import table_batch

        yield table_batch(frame, name, columns)


def _table_tasks(sources: list[Source], columns: Mapping[str, str]) -> Iterator[Task]:
    from provgraph.readers.event_table import table_batch
    from provgraph.tables import read_table

    for source in sources:
        yield partial(table_batch, read_table(source.name, text=True), source.name, columns)


def _in_order(tasks: Iterator[Task]) -> Iterator[Batch]:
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


def _check_result(ledger: Ledger, heads: Mapping[str, bytes]) -> None:
    problems = [problem for entry in ledger.inputs for problem in entry.problems]
    if problems and ledger.records == sum(ledger.skipped.values()):
        raise InputError(f"{problems[0]}. No record was readable.")
    # DARPA ships each topic as Avro and as JSON, and an archive often lies beside its content.
    by_span: dict[tuple[int | None, ...], InputLedger] = {}
    by_head: dict[bytes | str, InputLedger] = {}
    for entry in ledger.inputs:
        twin = by_span.setdefault((entry.events, entry.start, entry.end), entry)
        if twin.format == entry.format:
            twin = by_head.setdefault(heads.get(entry.name, entry.name), entry)
        if entry.start and twin is not entry and not _are_parts(twin, entry):
            raise InputError(f"{twin.name} and {entry.name} hold the same events; give only one")


def _are_parts(one: InputLedger, other: InputLedger) -> bool:
    """Numbered parts of a CDM topic are read as given: a capture can repeat itself."""
    (series, numbers), (other_series, other_numbers) = part_order(one.name), part_order(other.name)
    is_cdm = one.format == other.format and one.format.startswith("CDM")
    return is_cdm and series == other_series and numbers != other_numbers
