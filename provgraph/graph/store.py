"""The store: a folder of `manifest.json`, `nodes.parquet` and `events/part-N.parquet`."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from provgraph.errors import InputError
from provgraph.graph.ledger import Ledger
from provgraph.graph.schema import EVENT_SCHEMA, NODE_SCHEMA, TEXT
from provgraph.output import PathLike

if TYPE_CHECKING:
    import pyarrow.dataset as ds

STORE_VERSION = 1

_FORMAT = "provgraph-store"
_MANIFEST = "manifest.json"
_NODES = "nodes.parquet"
_OWN_FILES = re.compile(r"manifest\.json|nodes\.parquet|events|events/part-\d+\.parquet")
_WRITERS = 2
_EVENT_ENCODING = {
    "use_dictionary": [field.name for field in EVENT_SCHEMA if field.type == TEXT],
    "column_encoding": dict.fromkeys(("time", "record"), "DELTA_BINARY_PACKED"),
    # Event UUIDs are random bytes; trying to compress them only costs time.
    "compression": {name: "none" if name == "uuid" else "snappy" for name in EVENT_SCHEMA.names},
    "write_statistics": ["time"],
    "write_batch_size": 1 << 15,
    "write_page_checksum": True,
}


class StoreWriter:
    """Writes the files of a new store, the events in the background."""

    def __init__(self, folder: Path, executor: ThreadPoolExecutor) -> None:
        self._folder = folder
        self._executor = executor
        self._writing: deque[Future[None]] = deque()
        self._part_rows: list[int] = []
        (folder / "events").mkdir(parents=True)

    def add_events(self, table: pa.Table) -> None:
        """Append events as one more part."""
        self._wait(leave=_WRITERS - 1)
        path = _part_path(self._folder, len(self._part_rows))
        self._writing.append(self._executor.submit(pq.write_table, table, path, **_EVENT_ENCODING))
        self._part_rows.append(table.num_rows)

    def rewrite_events(self, change: Callable[[pa.Table], pa.Table]) -> None:
        """Pass each part through `change`."""
        self._wait(leave=0)
        for number in range(len(self._part_rows)):
            path = _part_path(self._folder, number)
            pq.write_table(change(pq.read_table(path)), path, **_EVENT_ENCODING)

    def finish(self, nodes: pa.Table, ledger: Ledger) -> None:
        """Write the nodes and, last, the manifest."""
        if not self._part_rows:
            self.add_events(EVENT_SCHEMA.empty_table())
        pq.write_table(nodes, self._folder / _NODES, write_page_checksum=True)
        self._wait(leave=0)
        manifest = {
            "format": _FORMAT,
            "version": STORE_VERSION,
            "event_parts": self._part_rows,
            "ledger": ledger.to_dict(),
        }
        (self._folder / _MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")

    def _wait(self, leave: int) -> None:
        while len(self._writing) > leave:
            self._writing.popleft().result()


@contextmanager
def creating(path: PathLike) -> Iterator[StoreWriter]:
    """Yield a writer whose store takes the place of `path` if the block succeeds."""
    _require_replaceable(Path(path))
    path = Path(path).resolve()
    new, old = (path.with_name(f".{role}-{os.getpid()}-{path.name}") for role in ("partial", "old"))
    try:
        with ThreadPoolExecutor(_WRITERS) as executor:
            yield StoreWriter(new, executor)
        if path.exists():
            path.rename(old)
        new.rename(path)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(new, ignore_errors=True)


def is_store(path: PathLike) -> bool:
    """Tell whether `path` is a folder laid out as a store, whole or not."""
    return (Path(path) / _NODES).is_file() or (
        (Path(path) / _MANIFEST).is_file() and (Path(path) / "events").is_dir()
    )


def read_ledger(path: PathLike) -> Ledger:
    """Return a store's ledger."""
    with _reading(path):
        return Ledger.from_dict(_read_manifest(path)["ledger"])


def read_nodes(path: PathLike, columns: list[str] = NODE_SCHEMA.names) -> pa.Table:
    """Return a store's node table."""
    with _reading(path):
        return pq.ParquetFile(Path(path) / _NODES, page_checksum_verification=True).read(columns)


def open_events(path: PathLike) -> ds.Dataset:
    """Return a store's events, unread."""
    import pyarrow.dataset as ds

    checked = ds.ParquetFileFormat(page_checksum_verification=True)
    return ds.dataset(check_events(path), schema=EVENT_SCHEMA, format=checked)


def check_events(path: PathLike) -> list[Path]:
    """Return the files of a store's events, after checking that they are all there."""
    parts = []
    with _reading(path):
        for number, n_rows in enumerate(_read_manifest(path)["event_parts"]):
            parts.append(_part_path(Path(path).resolve(), number))
            if pq.read_metadata(parts[-1]).num_rows != n_rows:
                raise ValueError(f"{parts[-1].name} does not hold the {n_rows} events expected")
    return parts


def _part_path(folder: Path, number: int) -> Path:
    return folder / "events" / f"part-{number:05}.parquet"


def _read_manifest(path: PathLike) -> dict[str, Any]:
    manifest = json.loads((Path(path) / _MANIFEST).read_bytes())
    if manifest["format"] != _FORMAT:
        raise ValueError(f"{_MANIFEST} was not written by provgraph")
    if manifest["version"] > STORE_VERSION:
        raise InputError(
            f"{path}: store format {manifest['version']} is newer than this provgraph reads "
            f"({STORE_VERSION}); upgrade provgraph"
        )
    return manifest


@contextmanager
def _reading(path: PathLike) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: not a whole provgraph store ({error})") from error


def _require_replaceable(path: Path) -> None:
    if not path.exists():
        return
    if not path.is_dir():
        raise InputError(f"{path}: is a file; a store is a folder")
    if path.samefile(Path.cwd()) or path.is_mount():
        raise InputError(f"{path}: a store cannot take this folder's place; name one within it")
    for entry in path.rglob("*"):
        name = entry.relative_to(path).as_posix()
        if not _OWN_FILES.fullmatch(name):
            raise InputError(f"{path}: holds {name}, which is no part of a store; use a new folder")
    if any(path.iterdir()):
        read_ledger(path)
