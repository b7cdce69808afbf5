import datetime
import gzip
import lzma

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from provgraph.errors import InputError
from provgraph.tables import find_column, infer_types, parse_numbers, read_table, require_column

EXPECTED = pd.DataFrame(
    {
        "id": ["a1", "b2", "c3", "d4", "e5", "f6"],
        "score": [0.5, -1250.25, 3.0, 4.5, 5.0, 6.0],
        "flag": [1, 0, 1, 0, 0, 1],
    }
)
CLEAN = EXPECTED.to_csv(index=False, lineterminator="\n")
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def each_line(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1250", "1.250"),
    "thousands commas": CLEAN.replace("-1250.25", '"-1,250.25"'),
    "brackets": CLEAN.replace("-1250.25", "(1250.25)"),
    "declared separator": "sep=;\n" + SEMICOLONS,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "spaces": CLEAN.replace(",", " , "),
    "quotes and spaces": each_line(lambda line: '"' + line.replace(",", '", "') + '" '),
    "truth values": CLEAN.replace(",1\n", ",True\n").replace(",0\n", ",FALSE\n"),
    "empty rows": "\n" + CLEAN.replace("c3", ",,\n\n  \nc3") + ",,\n",
    "blank under header": CLEAN.replace("a1", "\na1"),
    "dashes under header": CLEAN.replace("a1", ",-,-\na1"),
    "title": "Scores\n" + CLEAN,
    "padded title": "Scores of May,,\n,,\n" + CLEAN,
    "notes": "Report\nExported,2024-05-01\nBy,me\n\n" + CLEAN,
    "comments": "# Exported: today, at noon, by cron\n# Host: web\n" + CLEAN,
    "trailing separators": each_line(lambda line: line + ",,"),
    "concatenated": CLEAN.replace("d4", "id,score,flag\nd4"),
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, **options)

    return read


@pytest.mark.parametrize("form", FORMS)
def test_saved_forms_read_as_the_clean_file(read, form):
    pd.testing.assert_frame_equal(read(FORMS[form]), EXPECTED)


@pytest.mark.parametrize(("name", "module"), [("t.csv.gz", gzip), ("T.CSV.XZ", lzma)])
def test_compressed_whole_and_cut_off(read, name, module):
    packed = module.compress(CLEAN.encode())
    pd.testing.assert_frame_equal(read(packed, name), EXPECTED)
    with pytest.raises(InputError, match="damaged or cut off"):
        read(packed[:-20], name)


def test_parquet_puts_a_stored_index_first(tmp_path):
    EXPECTED.astype({"flag": bool, "id": "category"}).set_index("id").to_parquet(tmp_path / "t.pq")
    pd.testing.assert_frame_equal(read_table(tmp_path / "t.pq"), EXPECTED)


def test_workbook_with_title_offset_and_notes(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("data")
    for row in [["Scores of May"], [], list(EXPECTED), *EXPECTED.itertuples(index=False)]:
        sheet.append([None, *row])
    book.save(tmp_path / "t.xlsx")
    pd.testing.assert_frame_equal(read_table(tmp_path / "t.xlsx"), EXPECTED)

    for _ in range(2):
        book.active.append([1, datetime.date(2024, 1, 2)])
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="tables on the sheets"):
        read_table(tmp_path / "t.xlsx")


@pytest.mark.parametrize(
    ("content", "names", "rows"),
    [
        ("0,tcp,0.5\n1,udp,0.25\n", ["1", "2", "3"], 2),
        ("Attack nodes\n\n0,tcp\n1,udp\n", ["1", "2"], 2),
        ("9ABCDEF0-0000-4000-8000-00000000CAFE\n", ["1"], 1),
        ("p1 0.5\np2 0.25\n", ["1", "2"], 2),
        ("0,1,2\n5,3,4\n", ["0", "1", "2"], 1),
        ("Object_ID,80,443\np,0,1\n", ["Object_ID", "80", "443"], 1),
        (",80,443\np,0,1\n", ["", "80", "443"], 1),
        ("a,a,b\nx,y,z\n", ["a", "a.1", "b"], 1),
        ("name,note\nsh,x\n\nnode,y\nls,z\n", ["name", "note"], 3),
        ("a,b\n1,2\n\nfoo,bar\n3,4\n", ["a", "b"], 3),
        ("Verdicts\nBy,me\n\nid,label\np,attack\n", ["id", "label"], 1),
        ("a,b\n", ["a", "b"], 0),
    ],
)
def test_header_is_told_from_data(read, content, names, rows):
    table = read(content)
    assert (list(table), len(table)) == (names, rows)


@pytest.mark.parametrize(
    "cells",
    [
        ["00123", "456"],
        ["1e5", "123"],
        ["12345678901234567890123", "1"],
        ["192.168.100.200", "172.116.100.101"],
        ["null", "NA", "sh"],
        ["-", "-"],
    ],
)
def test_identifiers_stay_text(read, cells):
    assert read("\n".join(["x", *cells]))["x"].tolist() == cells


def test_numbers_beside_empty_cells(read, tmp_path):
    table = read("t,n,x\n1523000000123456789,1,1e-05\n,,n/a\n1523000000123456791,3,inf\n")
    assert table["t"].tolist() == [1523000000123456789, pd.NA, 1523000000123456791]
    np.testing.assert_array_equal(table[["n", "x"]], [[1, 1e-5], [np.nan, np.nan], [3, np.inf]])
    table.to_parquet(tmp_path / "t.parquet")
    pd.testing.assert_frame_equal(read_table(tmp_path / "t.parquet", keep_empty_rows=True), table)
    assert read_table(tmp_path / "t.parquet")["n"].tolist() == [1, 3]


def test_cells_as_written(read):
    content = "a,b,c\n1.50, x ,True\n,,\n007,,NA\n,,\n"
    cells = read(content, text=True, keep_empty_rows=True)
    written = [["1.50", " x ", "True"], ["", "", ""], ["007", "", "NA"]]
    assert cells.fillna("").to_numpy().tolist() == written
    pd.testing.assert_frame_equal(infer_types(read(content, text=True), "t"), read(content))
    assert read(CLEAN, text=["SCORE", "absent"])["score"][2] == "3.0"


def test_decimal_mark_is_settled_by_the_file_or_refused(read):
    assert read("a;b\n1,234;0,5\n")["a"][0] == 1.234
    assert read("a;b\n1.234;0,5\n")["a"][0] == 1234
    with pytest.raises(InputError, match="column 'a', row 2: '1,234' has a decimal comma or"):
        read("a;b\n7;1\n1,234;5\n")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("4.5", "4,5"), r"t\.csv:5: expected 3 fields .* found 4"),
        ("Title\n\n" + CLEAN[:-3], r"t\.csv:9: expected 3 fields .* found 2"),
        ('a,b\n1,"x\ny"\n2\n', r"t\.csv:4: expected 2"),
        ("a,b\n1,2,3\n4,5,6\n7,8,9\n", r"t\.csv:2: expected 2"),
        (CLEAN.replace("3.0,", '3.0,"'), r"t\.csv:4: a quote"),
        (CLEAN + "Total,1,3\n", "totals"),
        ("n\n" + "\n".join(map(str, range(20))) + "\nabout 3\n", "row 21: 'about 3' stands among"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.encode("utf-16-le"), "not UTF-8"),
        ("name\nJosé\n".encode("cp1252"), "not UTF-8"),
        (" \n\n", "is empty"),
    ],
)
def test_bad_tables_are_refused_with_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.csv.xz", "t.parquet", "t.xlsx"])
def test_wrong_kind_and_missing_files(read, tmp_path, name):
    with pytest.raises(FileNotFoundError):
        read_table(tmp_path / name)
    with pytest.raises(InputError, match=name):
        read(bytes(range(256)), name)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from([*',;\t\n\n\r" .-#01e\0', "id", "a b", "é", "1,5", "sep="])))
def test_any_text_is_read_or_refused(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "fuzz.csv"
    path.write_bytes("".join(pieces).encode())
    try:
        table = read_table(path)
    except InputError:
        return
    assert table.columns.is_unique
    assert len(table) <= 1 + pieces.count("\n") + pieces.count("\r")


def test_columns_are_found_however_typed():
    assert find_column([" Event Type", "x"], "event_type") == " Event Type"
    assert find_column(["ID", "id"], "id") == "id"
    with pytest.raises(InputError, match="could be any"):
        find_column(["ID", "Id"], "id")
    with pytest.raises(InputError, match=r"t\.csv: has no column 'time'; its columns are 'a'"):
        require_column(["a"], "time", source="t.csv")


def test_a_column_that_must_be_numbers():
    assert parse_numbers(pd.Series(["1e5", "007"]), "t").tolist() == [1e5, 7]
    with pytest.raises(InputError, match="row 3: 'high' is not a number"):
        parse_numbers(pd.Series(["1", "1", "high"]), "t")


@pytest.mark.parametrize(
    ("name", "header"),
    [("nsl-kdd/KDDTest+.txt.xz", None), ("cicids2017/cic_ids2017_multiclass.csv.gz", 0)],
)
def test_real_tables_agree_with_pandas(real_data, name, header):
    path = real_data(f"tables/{name}")
    expected = pd.read_csv(path, header=header)
    pd.testing.assert_frame_equal(read_table(path).set_axis(expected.columns, axis=1), expected)
