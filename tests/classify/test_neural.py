import numpy as np
import pytest
from sklearn.base import clone

import provgraph as pg
from provgraph.classify import CNN, MLP, RNN, ResidualDNN, Transformer

MODELS = [ResidualDNN, MLP, CNN, RNN, Transformer]
SMALL = {"width": 16, "depth": 2, "epochs": 12, "batch_size": 64, "learning_rate": 0.01}


def rings(n_rows, seed):
    """Three classes that no straight line separates, on columns of very different scales."""
    rng = np.random.default_rng(seed)
    classes, angle = rng.integers(3, size=n_rows), rng.uniform(0, 2 * np.pi, n_rows)
    radius = 2 * classes + rng.normal(0, 0.1, n_rows)
    X = np.column_stack([1e9 + radius * np.cos(angle), 1e-3 * radius * np.sin(angle)])
    return X, np.array(["inner", "middle", "outer"])[classes]


@pytest.mark.parametrize("model", MODELS)
def test_learns_planted_classes(model, device):
    fitted = model(**SMALL, device=device).fit(*rings(600, 0))
    X, y = rings(200, 1)
    assert fitted.score(X, y) > 0.9
    probabilities = fitted.predict_proba(X)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


def test_history_measures_the_held_out_rows_which_never_reach_the_model():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 2))
    y = X[:, 0] + rng.normal(size=600) > 1
    model = ResidualDNN(**SMALL).fit(X[:400], y[:400], validation=(X[400:], y[400:]))
    predicted, truth = model.predict(X[400:]), y[400:]
    hits = (predicted & truth).sum()
    assert len(model.history_) == 12
    assert model.history_[-1]["accuracy"] == pytest.approx((predicted == truth).mean())
    assert model.history_[-1]["precision"] == pytest.approx(hits / predicted.sum())
    assert model.history_[-1]["recall"] == pytest.approx(hits / truth.sum())
    assert model.history_[-1]["f1"] == pytest.approx(2 * hits / (predicted.sum() + truth.sum()))
    other = clone(model).fit(X[:400], y[:400], validation=(X[400:] + 5, ~truth))
    np.testing.assert_array_equal(other.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize(
    ("balance", "weight", "expected"), [(0, 1, 0.1), (0.5, 1, 0.25), (1, 1, 0.5), (0, 27, 0.75)]
)
def test_weights_set_the_odds_of_rows_that_look_alike(balance, weight, expected):
    y = np.arange(100) < 10
    model = MLP(width=4, depth=1, epochs=80, learning_rate=0.1, validation_share=0, balance=balance)
    model.fit(np.zeros((100, 1)), y, sample_weight=np.where(y, weight, 1))
    assert model.predict_proba([[0]])[0, 1] == pytest.approx(expected, abs=0.02)


def test_a_class_of_one_row_stays_in_training():
    X = np.r_[np.zeros((30, 1)), [[5]]]
    model = ResidualDNN(validation_share=0.5).fit(X, [0] * 30 + [1])
    assert model.predict([[0], [5]]).tolist() == [0, 1]


def test_patience_stops_training_on_noise():
    rng = np.random.default_rng(0)
    model = ResidualDNN(epochs=200, patience=3, validation_share=0.3)
    assert len(model.fit(rng.normal(size=(100, 5)), rng.integers(2, size=100)).history_) < 50


@pytest.mark.parametrize(
    ("X", "y", "weights", "message"),
    [
        ([[0], [1]], [1, 1], None, "one class"),
        ([[0], [1]], [0, 1], [0, 1], "one class"),
        ([[0], [np.nan]], [0, 1], None, "NaN"),
        ([["a"], ["b"]], [0, 1], None, "cannot use this table"),
        ([[0], [1]], [0, 1, 1], None, "3 for 2 rows"),
        ([[0], [1]], [0, 1], [1, -1], "none negative"),
    ],
)
def test_bad_input_is_named(X, y, weights, message):
    with pytest.raises(pg.InputError, match=message):
        ResidualDNN().fit(X, y, weights)


def test_ramps_learn_narrow_steps(device):
    X = np.column_stack([np.linspace(0, 16, 801), np.ones(801)])
    y = X[:, 0].astype(int) % 2
    plain, ramped = (
        ResidualDNN(**SMALL, ramps=ramps, device=device).fit(X, y).score(X, y) for ramps in (0, 32)
    )
    assert plain < 0.9 < ramped
