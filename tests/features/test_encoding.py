import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import LabelEncoder, StandardScaler

from provgraph.errors import InputError
from provgraph.features.encoding import NOT_APPLICABLE, TableEncoder, label_encode


def test_numbers_are_standardised_as_by_scikit_learn():
    X = np.random.default_rng(0).normal(5, 3, size=(50, 3))
    X[::7, 1], X[:, 2] = np.nan, 4
    values = TableEncoder().fit(X).encode(X).values
    np.testing.assert_allclose(values, StandardScaler().fit_transform(X))


def test_label_codes_are_those_of_scikit_learn():
    table = pd.DataFrame({"a": np.random.default_rng(0).integers(200, size=80)})
    expected = LabelEncoder().fit_transform(table["a"].astype(str))
    assert label_encode(table)["a"].tolist() == expected.tolist()


def test_new_categories_follow_the_known_and_unused_ones_leave_no_trace():
    known = pd.DataFrame({"a": pd.Categorical(["y", "x"], categories=["unused", "y", "x"])})
    new = pd.DataFrame({"a": ["y", "b", NOT_APPLICABLE, None]})
    values, (categories,) = TableEncoder().fit(known).encode(new)
    assert categories.tolist() == ["x", "y", "b"]
    np.testing.assert_array_equal(values[:, 0], [1, 2, -1, np.nan])


@pytest.mark.parametrize(
    "column",
    [
        pd.array([1523628000000000001, 1523628000000000003, 1523628000000000009], dtype="Int64"),
        pd.array([-5, 0, 100], dtype="Int8"),
        pd.array([0.5, 1.5, 4.0], dtype="Float32"),
        pd.array([True, False, False], dtype="boolean"),
        pd.to_datetime([1523628000000000001 + n for n in (0, 2, 9)], utc=True).tz_convert("CET"),
        pd.to_datetime(["1950-01-01", "2020-01-02", "2021-05-05"]),
        pd.to_timedelta([1, 5, 7], unit="s"),
        pd.Categorical([7, 3, 7]),
        ["007", "b", "c"],
    ],
)
def test_a_cell_survives_encoding_and_filling_exactly(column):
    table = pd.DataFrame({"a": column}).set_axis([5, 5, 2])
    encoder = TableEncoder().fit(table)
    gappy = table.mask(np.array([[False], [True], [False]]))
    pd.testing.assert_frame_equal(
        encoder.fill(gappy, encoder.encode(table)), table, check_exact=True
    )


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"a": ["x"]}, "'a' should hold numbers"),
        ({"a": [np.inf]}, "'a' holds infinite"),
        ({"a": [1e308]}, "or huge"),
    ],
)
def test_a_column_of_numbers_refuses_what_is_none(new, message):
    with pytest.raises(InputError, match=message):
        TableEncoder().fit(pd.DataFrame({"a": [1.0, 2.0]})).encode(pd.DataFrame(new))
