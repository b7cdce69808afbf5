"""What every imputer promises."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from provgraph.features.encoding import NOT_APPLICABLE
from provgraph.registry import IMPUTERS, create


@pytest.fixture(scope="module", params=IMPUTERS)
def imputer(request):
    return create(IMPUTERS, request.param, epochs=1, batch_size=32)


@pytest.fixture(scope="module")
def gappy(log, hidden):
    return log.mask(hidden)[:150].set_axis(np.arange(150)[::-1] // 2)


@pytest.fixture(scope="module")
def fitted(imputer, gappy):
    return clone(imputer).fit(gappy)


def test_observed_cells_are_untouched_and_categories_are_real(fitted, gappy):
    before = gappy.copy()
    filled = fitted.transform(gappy)
    pd.testing.assert_frame_equal(gappy, before)
    assert filled.notna().all(axis=None)
    assert fitted.imputed_mask(gappy).equals(gappy.isna())
    pd.testing.assert_frame_equal(filled.mask(gappy.isna().to_numpy()), gappy, check_exact=True)
    for column in ("process", "program", "file"):
        assert set(filled[column]) == set(gappy[column].dropna())


def test_new_rows_with_unseen_and_absent_categories(fitted, gappy):
    new = gappy[:6].assign(process=["new", None] * 3, program=np.nan, file=[None, "f1", "?"] * 2)
    filled = fitted.transform(new)
    assert filled.notna().all(axis=None)
    assert set(filled["process"]) <= {"new", *gappy["process"]}
    assert set(filled["program"]) <= set(gappy["program"])
    assert fitted.transform(gappy[:1].mask(np.ones((1, 5), bool))).notna().all(axis=None)
    assert fitted.transform(gappy[:0]).shape == (0, 5)


def test_not_applicable_is_kept_but_never_imputed(imputer):
    table = pd.DataFrame({"path": [*[NOT_APPLICABLE] * 6, None, NOT_APPLICABLE, "/a", "/b"] * 8})
    filled = clone(imputer).fit_transform(table)["path"]
    assert set(filled[table["path"].isna()]) <= {"/a", "/b"}
    assert (filled == NOT_APPLICABLE).sum() == 56


def test_an_empty_column_stays_empty(imputer):
    table = pd.DataFrame({"a": [1.0, None, 1.0], "b": np.nan, "c": None})
    model = clone(imputer).fit(table)
    assert model.transform(table).equals(table.assign(a=1.0))
    assert model.imputed_mask(table).sum().tolist() == [1, 0, 0]


def test_fewer_rows_than_columns(imputer):
    X = np.arange(24.0).reshape(3, 8)
    X[1, 2] = np.nan
    assert 2 <= clone(imputer).fit_transform(sparse.csr_array(X))[1, 2] <= 18


def test_in_a_pipeline(imputer):
    X = np.arange(40.0).reshape(20, 2)
    y, X[3, 0] = X[:, 1].copy(), np.nan
    assert make_pipeline(clone(imputer), LinearRegression()).fit(X, y).score(X, y) > 0.99
