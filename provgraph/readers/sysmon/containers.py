"""The files that hold Windows events: JSON lines, .evtx and XML."""

import io
import re
import struct
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import orjson

from provgraph.graph.batch import Batch, Task, lost
from provgraph.graph.pool import PADDING
from provgraph.readers.json_lines import decode_lines, json_tasks
from provgraph.readers.lines import MAX_LINE_BYTES, Lines
from provgraph.readers.sources import CHUNK_BYTES, Source
from provgraph.readers.sysmon.fields import sysmon_fields
from provgraph.readers.sysmon.rules import interpret

_EVTX_HEADER_BYTES, _EVTX_CHUNK_BYTES = 1 << 12, 1 << 16
_EVTX_CHUNK_MAGIC = b"ElfChnk\0"
_XML_EVENT = re.compile(rb"<Event[\s>]")
_XML_EVENT_END = b"</Event>"
# Windows writes these as they are, though XML forbids them.
_XML_FORBIDDEN = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")


class _Record(NamedTuple):
    """An event as one line of JSON, and its line or record number in the file."""

    number: int
    json: bytes


def is_json(head: bytes) -> bool:
    return re.search(rb'[{,]\s*"(EventID|event_id)"\s*:', head) is not None


def is_evtx(head: bytes) -> bool:
    return head.startswith(b"ElfFile\0")


def is_xml(head: bytes) -> bool:
    return re.match(rb"(\xef\xbb\xbf)?\s*(<|Record \d)", head) is not None and b"<EventID" in head


def read_json(sources: list[Source]) -> Iterator[Task]:
    for source in sources:
        yield from json_tasks(source, sysmon_fields(), interpret)


def read_evtx(sources: list[Source]) -> Iterator[Task]:
    for source in sources:
        yield from _tasks(source.name, "record", _evtx_records(source))


def read_xml(sources: list[Source]) -> Iterator[Task]:
    for source in sources:
        yield from _tasks(source.name, "line", _xml_records(source))


def _tasks(name: str, unit: str, items: Iterable[_Record | Batch]) -> Iterator[Task]:
    """Gather records into runs; an item that is a batch already is an account of damage."""
    run: list[_Record] = []
    n_bytes = 0
    for item in items:
        if isinstance(item, Batch):
            yield partial(lambda account: account, item)
            continue
        run.append(item)
        n_bytes += len(item.json)
        if n_bytes > CHUNK_BYTES:
            yield partial(_decode, name, unit, run)
            run, n_bytes = [], 0
    if run:
        yield partial(_decode, name, unit, run)


def _decode(name: str, unit: str, run: list[_Record]) -> Batch:
    text = bytearray(b"\n").join([*(record.json for record in run), bytes(PADDING)])
    lines = Lines(name, np.frombuffer(text, np.uint8), len(text) - PADDING, len(run), 1, 0)
    raw = decode_lines(lines, sysmon_fields())
    raw.record, raw.unit = np.array([record.number for record in run]), unit
    return interpret(raw)


def _evtx_records(source: Source) -> Iterator[_Record | Batch]:
    """Parse each chunk alone, so that the file streams and damage stays within its chunk."""
    from evtx import PyEvtxParser

    with source.chunks() as chunks:
        header = chunks.read_bytes(_EVTX_HEADER_BYTES).ljust(_EVTX_HEADER_BYTES, b"\0")
        used_bytes = len(header) + struct.unpack_from("<H", header, 42)[0] * _EVTX_CHUNK_BYTES
        n_records = 0
        unparsed = []
        while chunk := chunks.read_bytes(_EVTX_CHUNK_BYTES):
            offset = chunks.offset - len(chunk)
            place = f"{source.name}: the chunk at byte offset {offset}"
            if not chunk.startswith(_EVTX_CHUNK_MAGIC):
                # Windows reserves chunks ahead of use; they hold zeros or leftovers from the disk.
                unparsed.append(lost(source.name, 1, "damaged chunk", f"{place} is damaged"))
                if offset < used_bytes and any(chunk):
                    yield unparsed.pop()
                continue
            yield from unparsed
            unparsed = []

            first, last = struct.unpack_from("<QQ", chunk.ljust(24), 8)
            found, cause = [], "is cut off" if len(chunk) < _EVTX_CHUNK_BYTES else None
            try:
                whole = io.BytesIO(header + chunk.ljust(_EVTX_CHUNK_BYTES, b"\0"))
                records: Iterable[Any] = PyEvtxParser(whole, number_of_threads=1).records_json()
                for record in records:
                    found.append(record["data"].encode().replace(b"\n", b" "))
            except (RuntimeError, OSError) as error:
                cause = cause or f"is damaged ({str(error)[:100]})"
            if len(chunk) < _EVTX_CHUNK_BYTES:
                found = found[:-1]  # The padding may have completed it.
            yield from (_Record(n_records + i, json) for i, json in enumerate(found, 1))
            n_missing = (
                last - first + 1 - len(found) if 0 < first <= last < first + len(chunk) else 0
            )
            if cause or n_missing > 0:
                problem = f"{place} {cause or 'lacks some of its records'}"
                yield lost(source.name, max(n_missing, 1), "damaged chunk", problem)
            n_records += len(found) + max(n_missing, 0)
        if chunks.offset < used_bytes:
            problem = f"{source.name}: cut off at byte offset {chunks.offset}"
            yield lost(source.name, 0, "cut off", problem)


def _xml_records(source: Source) -> Iterator[_Record | Batch]:
    """Parse each Event element alone: exports have one root, none, or a declaration per event."""
    line, text = 1, b""
    with source.chunks() as chunks:
        while not chunks.ended:
            text += chunks.read_bytes(CHUNK_BYTES)
            starts = [found.start() for found in _XML_EVENT.finditer(text)]
            if chunks.ended or len(text) - (starts or [0])[-1] > MAX_LINE_BYTES:
                starts.append(len(text))
            done = 0
            for start, following in pairwise(starts):
                line += text.count(b"\n", done, start)
                done = start
                yield _xml_record(source.name, line, text[start:following])
            if starts:
                line += text.count(b"\n", done, starts[-1])
                text = text[starts[-1] :]


def _xml_record(name: str, line: int, text: bytes) -> _Record | Batch:
    element, end, rest = text.partition(_XML_EVENT_END)
    try:
        if _XML_EVENT_END in rest:
            raise ElementTree.ParseError("the event after it has no beginning")
        escaped = _XML_FORBIDDEN.sub(lambda found: b"\\x%02x" % found[0][0], element + end)
        event = ElementTree.fromstring(escaped.decode(errors="backslashreplace"))
    except ElementTree.ParseError as error:
        cause = str(error).partition(":")[0]
        return lost(name, 1, "invalid record", f"{name}: line {line}: not a whole Event ({cause})")
    fields = {}
    for part in event[:2]:
        for child in part:
            tag = child.tag.rpartition("}")[2]
            if tag == "Provider":
                fields["SourceName"] = child.get("Name")
            else:
                fields[child.get("Name", tag)] = child.get("SystemTime", child.text)
    return _Record(line, orjson.dumps(fields))
