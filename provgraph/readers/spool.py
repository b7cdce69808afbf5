"""Decoding on a cluster. Workers leave batches on shared storage, for one builder to link."""

from __future__ import annotations

import json
import uuid
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.lib.format import read_array, write_array

from provgraph.errors import InputError
from provgraph.graph.batch import Batch, Events, Task
from provgraph.graph.pool import Pool
from provgraph.parallel import in_order, require_shared
from provgraph.readers.formats import FORMATS, Format
from provgraph.readers.plan import Unit
from provgraph.readers.sources import open_sources

if TYPE_CHECKING:
    from distributed import Client

_NOTES = ("source", "records", "skipped", "problems", "implied_nodes", "fixed_names")


class _Spooled(NamedTuple):
    """What a worker made of one source."""

    path: Path
    n_batches: int
    damage: str | None
    n_read: int
    crc32: int


class Spool:
    """Has `units` decoded by workers, a file on disk to a task, shortly before they are needed."""

    def __init__(self, units: list[Unit], client: Client, folder: Path) -> None:
        folder.mkdir()
        by_file: dict[Path, dict[str, tuple[Format, int]]] = {}
        for unit in filter(_can_be_spread, units):
            (source,) = unit.sources
            by_file.setdefault(source.file, {})[source.name] = unit.format, source.start
        tasks = (
            partial(_decode_file, file.absolute(), str(file), wanted, folder)
            for file, wanted in by_file.items()
        )
        self._results = in_order(tasks, client)
        self._ready: dict[str, _Spooled] = {}

    def tasks(self, unit: Unit) -> Iterator[Task]:
        """Yield what `unit.tasks` would, from the workers' results."""
        if not _can_be_spread(unit):
            yield from unit.tasks()
            return
        (source,) = unit.sources
        while source.name not in self._ready:
            self._ready |= next(self._results)
        path, n_batches, source.damage, source.n_read, source.crc32 = self._ready.pop(source.name)
        with pa.input_stream(path, compression="lz4") as stream:
            for _ in range(n_batches):
                yield partial(lambda batch: batch, _read_batch(stream))
                source.on_read(source.size / n_batches)
        path.unlink()


def _can_be_spread(unit: Unit) -> bool:
    return unit.format in FORMATS and not unit.format.joint


def _decode_file(
    file: Path, given_as: str, wanted: dict[str, tuple[Format, int]], folder: Path
) -> dict[str, _Spooled]:
    require_shared(file, folder)
    spooled = {}
    with open_sources([file]) as sources:
        for source in sources:
            source.name = given_as + source.name.removeprefix(str(file))
            if source.name in wanted:
                known, source.start = wanted[source.name]
                # A name of its own, since a worker that was given up for lost may still write.
                path, n_batches = folder / uuid.uuid4().hex, 0
                with pa.output_stream(path, compression="lz4") as stream:
                    for task in known.read([source]):
                        _write_batch(task(), stream)
                        n_batches += 1
                spooled[source.name] = _Spooled(
                    path, n_batches, source.damage, source.n_read, source.crc32
                )
    if absent := wanted.keys() - spooled.keys():
        raise InputError(f"{min(absent)}: a worker does not find this in its copy of {given_as}")
    return spooled


def _write_batch(batch: Batch, stream: IO[bytes]) -> None:
    notes = json.dumps({name: getattr(batch, name) for name in _NOTES}).encode()
    pool = batch.pool
    strings = pool.arrays.data[: pool.n_bytes], pool.arrays.offsets[: len(pool) + 1]
    for array in (np.frombuffer(notes, np.uint8), *strings, batch.entities, *batch.events):
        write_array(stream, array, allow_pickle=False)


def _read_batch(stream: IO[bytes]) -> Batch:
    notes, data, offsets, entities, *events = (
        read_array(stream) for _ in range(4 + len(Events._fields))
    )
    batch = Batch(**json.loads(notes.tobytes()), pool=Pool(), events=Events(*events))
    # The file's header does not say that the fields were aligned, and kernels would see a new type.
    batch.entities, batch.skipped = entities.astype(batch.entities.dtype), Counter(batch.skipped)
    batch.pool.add_packed(data.tobytes(), offsets)
    return batch
