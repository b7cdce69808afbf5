"""What benchmarks share: where the public data is, and timing a whole process."""

import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

DATA = Path(os.environ.get("PROVGRAPH_DATA", Path(__file__).parents[2] / "shared" / "data"))

# Takes the sensor's array layout too; `xopen` reads the compressed captures.
_JSON_LOOP = """
import json, sys, xopen
for line in xopen.xopen(sys.argv[1], "rb", threads=0):
    if len(line) > 3:
        json.loads(line[1:] if line[0] == 44 else line)
"""
_FASTAVRO_LOOP = """
import fastavro, sys
for path in sys.argv[1:]:
    for _ in fastavro.reader(open(path, "rb")):
        pass
"""
# A child's peak memory starts at its parent's, so a small process stands between the two.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


class Cost(NamedTuple):
    """Wall-clock time and peak resident memory of a process, start-up included."""

    seconds: float
    megabytes: float


def run(*command: object) -> Cost:
    """Run a command, which must succeed, and return its cost."""
    launcher = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    return Cost(*map(float, subprocess.check_output(launcher).split()))


def run_python(code: str, *arguments: object) -> Cost:
    """Return the cost of a Python program given as text."""
    return run(sys.executable, "-c", code, *arguments)


def run_provgraph(*arguments: object) -> Cost:
    """Return the cost of a provgraph command."""
    return run(sys.executable, "-m", "provgraph", *arguments)


def json_loop(path: Path) -> Cost:
    """Return the cost of a bare `json.loads` loop over a file, the baseline of JSON speed."""
    return run_python(_JSON_LOOP, path)


def fastavro_loop(*paths: Path) -> Cost:
    """Return the cost of only iterating over Avro files, the baseline of Avro speed."""
    return run_python(_FASTAVRO_LOOP, *paths)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, ready for the docs."""
    print("| " + " | ".join(header) + " |")
    print("|---" + "|--:" * (len(header) - 1) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
