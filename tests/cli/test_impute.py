import csv

import numpy as np
import pandas as pd
import pytest

TABLE = """\
id,time,size,load,ok,note,nothing
007,1523628000000000001,10,0.50,True,=1+1,
,,,,,,
010,1523628000000000005,13,1.50,True," a, b ",
010,1523628000000000007,NA,1e0,False,,
"""


def rows(path):
    return list(csv.reader(path.read_text().splitlines()))


@pytest.fixture
def impute(cli, tmp_path):
    def run(text, *options, out="out.csv"):
        (tmp_path / "in.csv").write_text(text)
        return cli("impute", tmp_path / "in.csv", "--out", tmp_path / out, *options)

    return run


def test_observed_cells_are_as_written_and_new_ones_fit_in(impute, tmp_path):
    result = impute(TABLE, "--mask", tmp_path / "mask.csv")
    assert "Filled 8 cells" in result.out
    assert "'nothing'" in result.err
    expected = rows(tmp_path / "in.csv")
    expected[2] = ["007", "1523628000000000003", "12", "1e0", "True", "=1+1", ""]
    expected[4][2], expected[4][5] = "13", " a, b "
    assert rows(tmp_path / "out.csv") == expected
    assert ["".join(row) for row in rows(tmp_path / "mask.csv")[1:]] == [
        "0000000",
        "1111110",
        "0000000",
        "0010010",
    ]


def test_label_codes_under_any_names_beat_mice(impute, tmp_path):
    rng = np.random.default_rng(0)
    who = rng.integers(30, size=400)
    truth = pd.DataFrame({"x": who, "y y": rng.permutation(30)[who], "z": rng.permutation(30)[who]})
    hidden = rng.random(truth.shape) < 0.1
    errors = {}
    for method in ("causal", "mice"):
        assert not impute(truth.mask(hidden).to_csv(index=False), "--method", method).status
        errors[method] = ((pd.read_csv(tmp_path / "out.csv") - truth) ** 2).to_numpy().mean()
    assert errors["causal"] < 0.25 * errors["mice"]


def test_numbers_that_are_names(impute, tmp_path):
    impute("pid,n\n100,1\n,2\n100,3\n900,4\n", "--method", "mean", "--categorical", "PID")
    assert rows(tmp_path / "out.csv")[2] == ["100", "2"]


def test_decimal_commas_and_no_header_stay_so(impute, tmp_path):
    impute("1;0,5\n2;\n3;2,0\n")
    assert rows(tmp_path / "out.csv") == [["1", "0,5"], ["2", "1,25"], ["3", "2,0"]]


def test_parquet_has_types(cli, impute, tmp_path):
    impute(TABLE, out="out.parquet")
    table = pd.read_parquet(tmp_path / "out.parquet")
    assert table["time"].tolist() == [1523628000000000001 + 2 * step for step in range(4)]
    table = table.drop(columns=["nothing", "load"]).assign(at=pd.date_range("2020", periods=4))
    gaps = np.zeros(table.shape, dtype=bool)
    gaps[1] = True
    table.mask(gaps).to_parquet(tmp_path / "gaps.parquet")
    cli("impute", tmp_path / "gaps.parquet", "--out", tmp_path / "again.parquet")
    assert pd.read_parquet(tmp_path / "again.parquet").equals(table)


@pytest.mark.parametrize(
    ("text", "options", "out", "message"),
    [
        ("a,b\n", [], "out.csv", "in.csv: has no rows"),
        ("a,b\n1,inf\n,2\n", [], "out.csv", "in.csv: column 'b' holds infinite"),
        (TABLE, ["--method", "magic"], "out.csv", "unknown method 'magic'"),
        (TABLE, ["--categorical", "pid"], "out.csv", "has no column 'pid'"),
        (TABLE, [], "in.csv", "is also an input"),
    ],
)
def test_bad_input(impute, tmp_path, text, options, out, message):
    result = impute(text, *options, out=out)
    assert result.status == 2
    assert message in result.err
    assert [path.read_text() for path in tmp_path.iterdir()] == [text]


def test_a_rule_under_the_header_is_no_record_and_an_empty_row_is_told_of(cli, tmp_path):
    (tmp_path / "in.csv").write_text("a,b,c\n-,-,-\n1,2,3\n,,\n3,4,5\n,,\n")

    outcome = cli("impute", tmp_path / "in.csv", "--method", "mean", "--out", tmp_path / "out.csv")

    assert (tmp_path / "out.csv").read_text() == "a,b,c\n1,2,3\n2,3,4\n3,4,5\n"
    assert "filled 1 empty rows" in outcome.err
