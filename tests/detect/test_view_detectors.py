"""What holds for every detector of boolean views."""

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble

import provgraph as pg
from provgraph import registry
from provgraph.detect import AVF, IsolationForest
from provgraph.features.views import View


@pytest.fixture(params=registry.VIEW_DETECTORS)
def detector(request):
    return registry.create(registry.VIEW_DETECTORS, request.param, epochs=5, n_estimators=10)


@pytest.fixture(scope="module")
def cells():
    rng = np.random.default_rng(0)
    cells = rng.random((150, 9)) < [0.9, 0.7, 0.5, 0.5, 0.3, 0.2, 0.1, 0.03, 0.02]
    cells[:, 1] |= cells[:, 2] & (rng.random(150) < 0.9)
    return cells.astype(int)


def as_view(cells):
    n_rows, n_columns = cells.shape
    return View(cells, ids=map(str, range(n_rows)), columns=[f"c{i}" for i in range(n_columns)])


def test_a_rows_score_ignores_the_rows_beside_it(detector, cells):
    rows = np.vstack([cells[:6], np.ones(9), np.zeros(9)])
    together = detector.fit(cells).anomaly_score(rows)
    alone = [detector.anomaly_score(row[None])[0] for row in rows]
    assert len(set(together)) > 1
    np.testing.assert_allclose(alone, together, rtol=1e-12)


def test_a_view_is_a_table_with_named_columns(detector, cells):
    view, expected = as_view(cells), detector.fit(cells).anomaly_score(cells)
    np.testing.assert_array_equal(detector.fit(view).anomaly_score(view), expected)
    with pytest.raises(pg.InputError, match=r"column 'c8' where .* fitted on 'c0'"):
        detector.anomaly_score(view.reindex(columns=view.columns[::-1]))


def test_the_order_of_training_rows_does_not_matter(detector, cells):
    forward = detector.fit(cells).anomaly_score(cells)
    np.testing.assert_array_equal(detector.fit(cells[::-1]).anomaly_score(cells), forward)


@pytest.mark.parametrize(
    "X",
    [[[1], [1], [1], [0]], [[1, 0, 1]], np.eye(4), np.zeros((3, 2)), np.ones((3, 2))],
    ids=["one column", "one row", "four rows", "all zeros", "all ones"],
)
def test_tiny_tables_get_finite_scores(detector, X):
    scores = detector.fit(X).anomaly_score(X)
    assert scores.shape == (len(X),)
    assert np.isfinite(scores).all()


def test_values_other_than_zero_and_one_are_refused_by_column():
    with pytest.raises(pg.InputError, match="column size holds 7"):
        AVF().fit(pd.DataFrame({"read": [0, 1], "size": [1, 7]}))
    with pytest.raises(pg.InputError, match="NaN"):
        AVF().fit([[np.nan]])


def test_avf_is_the_mean_disagreement_with_other_rows(cells):
    expected = [(cells != row).mean() for row in cells]
    np.testing.assert_allclose(AVF().fit(cells).anomaly_score(cells), expected)


def test_the_forest_isolates_real_valued_outliers_as_scikit_learn_does():
    X = np.random.default_rng(0).normal(size=(200, 3))
    X[17] = 8
    scores = IsolationForest(n_estimators=30).fit(X).anomaly_score(X)
    reference = ensemble.IsolationForest(n_estimators=30, random_state=0)
    assert scores.argmax() == 17
    assert np.corrcoef(scores, -reference.fit(X).score_samples(X))[0, 1] > 0.85
