"""Reading tables, against `pandas.read_csv`: python -m benchmarks.tables [--large]"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import DATA, print_table, run_python

_OURS = "import sys; from provgraph.tables import {0}; {0}(sys.argv[1])"
_PANDAS = "import sys, pandas; pandas.read_csv(sys.argv[1])"
_TABLES = [
    ("read_flags", "adapt/pandex/5dir/ProcessNetflow.csv.xz"),
    ("read_flags", "adapt/pandex/cadets/ProcessEvent.partial.csv.xz"),
    ("read_table", "adapt/pandex/5dir/ProcessNetflow.csv.xz"),
    ("read_table", "tables/ait-ads/stream.csv.xz"),
    ("read_table", "tables/nsl-kdd/KDDTrain+.txt.xz"),
]


def write_view(path: Path, rows: int, width: int) -> None:
    """Write a synthetic view with about ten true cells a row."""
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        file.write(b"Object_ID" + b"".join(b",c%d" % place for place in range(width)) + b"\n")
        for row, places in enumerate(rng.integers(width, size=(rows, 10)).tolist()):
            line = bytearray(b",0" * width)
            for place in places:
                line[2 * place + 1] = ord("1")
            file.write(b"p%d%b\n" % (row, line))


def compare(function: str, name: str, path: Path) -> list[str]:
    ours, theirs = (
        min(run_python(code, path) for _ in range(3)) for code in (_OURS.format(function), _PANDAS)
    )
    ratio = ours.seconds / theirs.seconds
    return [name, function, f"{ours.seconds:.2f}", f"{ratio:.2f}", f"{ours.megabytes:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true", help="also a 3.6 GB view, without pandas")
    large = parser.parse_args().large
    rows = [compare(function, name, DATA / name) for function, name in _TABLES]
    with tempfile.TemporaryDirectory() as folder:
        view = Path(folder, "view.csv")
        write_view(view, 3_000, 6_400)
        rows.append(compare("read_flags", "synthetic, 3,000 x 6,400", view))
        if large:
            write_view(view, 282_000, 6_400)
            seconds, megabytes = run_python(_OURS.format("read_flags"), view)
            name = "synthetic, 282,000 x 6,400"
            rows.append([name, "read_flags", f"{seconds:.2f}", "", f"{megabytes:.0f}"])
    print_table(["Table", "Function", "Seconds", "Ratio to pandas", "Peak MB"], rows)


if __name__ == "__main__":
    main()
