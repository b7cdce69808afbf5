import csv

import pandas as pd
import pytest

from provgraph.errors import InputError
from provgraph.tables import read_table, write_table

FRAME = pd.DataFrame(
    {
        "name": ["=1+1", "-bash", "@x", "'=y", 'a,"b"', None],
        "+score": [-1.5, 0.1 + 0.2, 1e-300, None, 2.0, 3.0],
        "time": pd.array([1523000000123456789, None, 1, 2, 3, 4]),
    }
)


def cells(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.csv.gz", "t.parquet"])
def test_round_trip(tmp_path, name):
    write_table(FRAME, tmp_path / name)
    read = read_table(tmp_path / name, text=name.endswith("parquet"))
    pd.testing.assert_frame_equal(read, FRAME, check_exact=True)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("dtype", ["str", object, "category"])
def test_spreadsheets_get_text(tmp_path, dtype):
    written = {
        "=cmd|' /c calc'!A0": "'=cmd|' /c calc'!A0",
        " +1+1": "' +1+1",
        "-2+3": "'-2+3",
        "\t=1": "\\t=1",
        "a\x1b[2J\r\n": "a\\x1b[2J\\r\\n",
        "-2.5e-3": "-2.5e-3",
        "-": "-",
        "C:\\é": "C:\\é",
    }
    write_table(pd.DataFrame({"@name": list(written)}, dtype=dtype), tmp_path / "t.csv")
    assert cells(tmp_path / "t.csv") == [[cell] for cell in ["'@name", *written.values()]]


def test_verbatim_changes_no_cell(tmp_path):
    frame = pd.DataFrame({"=a": ["-bash", "x\ry", "p\nq"], "b": ["1.50", " 007", None]})
    write_table(frame, tmp_path / "t.csv", verbatim=True)
    pd.testing.assert_frame_equal(read_table(tmp_path / "t.csv", text=True), frame)


def test_verbatim_adds_no_header(tmp_path):
    (tmp_path / "in.csv").write_text("0,tcp,0.50\n1,,2\n")
    filled = read_table(tmp_path / "in.csv", text=True).fillna("udp")
    write_table(filled, tmp_path / "out.csv", verbatim=True)
    assert (tmp_path / "out.csv").read_text() == "0,tcp,0.50\n1,udp,2\n"


def test_a_failed_write_keeps_the_earlier_file(tmp_path, monkeypatch):
    def fill_disk(self, file, **options):
        file.write("half")
        raise OSError("No space left on device")

    (tmp_path / "t.csv").write_text("earlier")
    monkeypatch.setattr(pd.DataFrame, "to_csv", fill_disk)
    with pytest.raises(OSError, match="No space"):
        write_table(FRAME, tmp_path / "t.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_workbooks_are_not_written(tmp_path):
    with pytest.raises(InputError, match="workbooks are not written"):
        write_table(FRAME, tmp_path / "t.xlsx")
