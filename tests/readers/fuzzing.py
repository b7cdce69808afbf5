"""Reads damaged logs with numba's bounds checks on; `test_fuzzing` runs it in a process of its own.

For a longer run: NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=DIR python -m tests.readers.fuzzing DIR ROUNDS
"""

import sys
from pathlib import Path

import numpy as np
import pytest

from provgraph.errors import InputError
from provgraph.graph.pool import PADDING, Pool, factorize
from provgraph.readers import sources
from provgraph.readers.trace import survey
from tests.readers.cdm_logs import entity, event, process, reads, write_avro, write_json

RECORDS = [
    entity("Principal", "u", userId="0", username="root"),
    process("p0", cmdLine='sh -c "é\U0001f600\n"', localPrincipal="u", properties={"tgid": "7"}),
    process("p1", type="SUBJECT_THREAD", parentSubject="p0"),
    entity("FileObject", "f0", baseObject={"properties": {"path": "/bin/sh"}}),
    entity("NetFlowObject", "n", remoteAddress="192.0.2.7", remotePort=443),
    entity("IpcObject", "pipe", uuid1="f1", uuid2="f2"),
    event("FORK", "p0", "p2"),
    event("EXECUTE", "p2", "pipe", "/bin/ls", "f0", cmdLine="ls"),
    event("ACCEPT", "p2", "f3", second="n", address="192.0.2.8", port="22"),
    *reads(3),
]
PIECES = [b"\xff" * 11, b"\xfe\xff\x7f", b"\x01", b"\\", b"\\ud83d", b'"', b"[" * 200, b"{", b"\n"]


def damaged(content, start, rng):
    changed = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        at = rng.integers(start, len(changed))
        piece = rng.bytes(1) if rng.random() < 0.7 else PIECES[rng.integers(len(PIECES))]
        changed[at : at + len(piece)] = piece
    return changed[: rng.integers(start, len(changed))] if rng.random() < 0.3 else changed


def read_without_slack(chunks, *arguments, read=sources.Chunks.read, **options):
    """A buffer far larger than its content would hide a read past the padding."""
    buffer, length = read(chunks, *arguments, **options)
    return buffer[: length + PADDING], length


def main(folder, rounds):
    with pytest.raises(IndexError):  # The checks are on.
        factorize(np.ones(1, np.int32), len(Pool()))
    sources.Chunks.read = read_without_slack
    log, rng = folder / "log", np.random.default_rng(0)
    avro = write_avro(log, RECORDS, sync_interval=400, sync_marker=b"S" * 16).read_bytes()
    first_block = avro.index(b"S" * 16) + 16
    for content, start in ((avro, first_block), (write_json(log, RECORDS).read_bytes(), 0)):
        n_reported = 0
        for _ in range(rounds):
            log.write_bytes(damaged(content, start, rng))
            try:
                n_reported += bool(survey(log, skip_invalid=True)[1].inputs[0].problems)
            except InputError:
                n_reported += 1
        assert rounds / 2 < n_reported < rounds


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
