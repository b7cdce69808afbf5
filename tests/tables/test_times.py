from datetime import UTC, datetime

import pandas as pd
import pytest

from provgraph.errors import InputError
from provgraph.tables import parse_times

MOMENT = datetime(2018, 4, 13, 14, 20, tzinfo=UTC)
SECONDS = int(MOMENT.timestamp())
NANOSECONDS = SECONDS * 10**9


def parse(*cells):
    return parse_times(pd.Series(cells, name="time"), "log.csv").tolist()


@pytest.mark.parametrize(
    "cell",
    [
        "2018-04-13T14:20:00Z",
        "2018-04-13 14:20",
        "2018-04-13 14:20:00 UTC",
        "2018-04-13T19:50:00+05:30",
        "2018-04-13 10:20:00 -0400",
        "2018/04/13 14:20:00",
        "13/04/2018 14:20",
        "4/13/2018 2:20:00 PM",
        "4/13/18 14:20",
        "13.04.2018 14:20:00,000",
        "13 April 2018, 14:20",
        "13-Apr-2018 14:20",
        "Apr 13, 2018 @ 14:20:00.000",
        "Fri, 13 Apr 2018 14:20:00 GMT",
        "Fri Apr 13 14:20:00 2018",
        "13/Apr/2018:16:20:00 +0200",
        "20180413T142000Z",
        "20180413142000",
        MOMENT,
        MOMENT.replace(tzinfo=None),
        SECONDS,
        float(SECONDS),
        SECONDS * 1000,
        str(SECONDS * 10**6),
        NANOSECONDS,
        (SECONDS + 11_644_473_600) * 10**7,
    ],
    ids=str,
)
def test_spellings_of_one_moment(cell):
    assert parse(cell) == [NANOSECONDS]


@pytest.mark.parametrize(
    "cell",
    [f"{SECONDS}.123456789", str(NANOSECONDS + 123456789), "2018-04-13T14:20:00.123456789Z"],
)
def test_nanoseconds_survive_beside_empty_cells(cell):
    assert parse(cell, None, " ") == [NANOSECONDS + 123456789, pd.NA, pd.NA]


def test_one_date_settles_the_order_for_the_column():
    assert parse("05/04/2018", "13/04/2018") == parse("2018-04-05", "2018-04-13")
    assert parse("05/04/2018", "04/13/2018") == parse("2018-05-04", "2018-04-13")
    assert parse("05.04.2018 12:05 AM") == parse("2018-04-05T00:05")


def test_small_numbers_are_seconds():
    assert parse(0, 1.5) == [0, 1_500_000_000]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/01/2024", "01/02/2024"], "row 2: '01/02/2024' could have the day or the month"),
        (["13/01/2024", "01/13/2024"], "row 2: .* is not a time"),
        (["2018-04-13 14:20 CST"], "known spelling and zone"),
        (["2018-04-13", "soon"], "row 2: 'soon'"),
        (["14:20:00"], "is not a time"),
        (["9999-01-01"], "between the years"),
        ([SECONDS, SECONDS * 1000], "row 1: .* another unit"),
        ([43203.6], "count of days"),
        (["1.52363E+18"], "rounded by a spreadsheet"),
        (["1e400"], "between the years"),
    ],
)
def test_unclear_times_are_refused(cells, message):
    with pytest.raises(InputError, match=f"log.csv: column 'time', .*{message}"):
        parse(*cells)
