"""JSON with one record a line, decoded into raw columns."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from provgraph.graph.batch import Batch, Task
from provgraph.graph.pool import Pool
from provgraph.readers import json_scanner
from provgraph.readers.fields import Fields, RawRecords
from provgraph.readers.lines import Lines, line_runs
from provgraph.readers.sources import Source


def json_tasks(
    source: Source, fields: Fields, interpret: Callable[[RawRecords], Batch]
) -> Iterator[Task]:
    """Yield the pieces of work that decode a source and give its records their meaning."""
    for lines in line_runs(source):
        yield partial(lambda lines: interpret(decode_lines(lines, fields)), lines)


def decode_lines(lines: Lines, fields: Fields) -> RawRecords:
    """Return the wanted fields of a run of lines. Blank lines are no records."""
    numbers = np.arange(lines.first, lines.first + lines.n_lines)
    raw = RawRecords(lines.source, "line", fields, numbers, Pool())
    status, starts = np.empty(lines.n_lines, np.int8), np.empty(lines.n_lines, np.int64)
    stack, scratch = np.empty((json_scanner.MAX_DEPTH, 2), np.int64), np.zeros(32, np.uint8)
    out = raw.columns(lines.length)
    json_scanner.scan_lines(lines.buffer, fields.trie, out, status, starts, stack, scratch)

    raw.valid &= status != json_scanner.BLANK
    if len(bad := raw.skip(status != json_scanner.RECORD, "invalid record")):
        row = bad[0]
        beginning = lines.buffer[starts[row] : lines.length][:40].tobytes().split(b"\n")[0]
        raw.problems.append(
            f"{lines.source}: line {numbers[row]} (byte offset {lines.offset + starts[row]}): "
            f"{json_scanner.CAUSES[status[row]]}; it begins {beginning.decode(errors='replace')!r}"
        )
    return raw
