import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

from provgraph.classify import IDUDetector, class_metrics
from provgraph.errors import InputError

SMALL = {"width": 16, "depth": 1, "epochs": 6, "batch_size": 128, "learning_rate": 0.02}


def flows(n_rows, seed):
    """Floods are huge, guesses fail to log in, and each honest service has its own size."""
    rng = np.random.default_rng(seed)
    y = rng.choice(["normal", "flood", "guess"], n_rows, p=[0.8, 0.19, 0.01])
    service = rng.choice(["dns", "web"], n_rows)
    size = np.where(service == "dns", 4, 9) + 10 * (y == "flood") + rng.normal(0, 0.4, n_rows)
    X = pd.DataFrame(
        {
            "service": service,
            "bytes": np.exp(size),
            "failures": np.where(y == "guess", rng.integers(5, 30, n_rows), 0),
            "rate": rng.choice([1.0, 2.0, np.nan, np.inf], n_rows, p=[0.45, 0.45, 0.05, 0.05]),
            "version": 4,
        }
    )
    return X, y


@pytest.fixture(scope="module")
def model():
    return IDUDetector(**SMALL).fit(*flows(4000, 0))


def test_learns_a_rare_class(device):
    fitted = IDUDetector(**SMALL, device=device).fit(*flows(2000, 0))
    X, y = flows(3000, 1)
    assert class_metrics(y, fitted.predict(X))["recall"].min() > 0.95
    probabilities = fitted.predict_proba(X)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


def test_an_attack_that_training_lacks_is_caught_within_the_false_alarms_allowed(model):
    X, y = flows(10_000, 1)
    benign = X[y == "normal"]
    tunnel = benign[benign["service"] == "web"].assign(service="dns")
    assert (model.predict(tunnel) != "normal").mean() > 0.9
    assert (model.predict(benign) != "normal").mean() < 0.015
    assert np.median(model.predict_proba(benign)[:, -1]) > 0.95
    plain = clone(model).set_params(false_alarms=0).fit(*flows(4000, 0))
    assert (plain.predict(tunnel) != "normal").mean() < 0.5


def test_the_benign_class_may_have_any_name(model):
    X, y = flows(4000, 0)
    renamed = clone(model).set_params(benign=["ok"]).fit(X, np.where(y == "normal", "ok", y))
    np.testing.assert_array_equal(renamed.predict_proba(X), model.predict_proba(X))


def test_the_forest_drops_what_tells_nothing(model):
    kept = model.encoder_.get_feature_names_out()[model.selected_].tolist()
    assert {"bytes", "failures"} <= set(kept)
    assert "version" not in kept


def test_a_row_scores_the_same_alone_and_in_any_column_order(model):
    X = flows(20, 2)[0].assign(service=["new", None] * 10, bytes=[np.nan, -np.inf, 5, 1e300] * 5)
    alone = [model.predict_proba(X.iloc[[row], ::-1])[0] for row in range(len(X))]
    np.testing.assert_allclose(alone, model.predict_proba(X), atol=1e-3, equal_nan=False)
    assert model.predict(X.head(0)).shape == (0,)


def test_copies_of_a_common_benign_row_are_never_novel():
    X = np.tile([[0.3, 7.1], [5.2, 0.7], [0.3, 0.7], [9.9, 9.9]], (400, 1))
    y = np.tile([0, 0, 0, 1], 400)
    fitted = IDUDetector(**SMALL).fit(X, y)
    assert fitted.novelty_ is not None
    assert [fitted.predict(X[[row]])[0] for row in range(4)] == [0, 0, 0, 1]


@pytest.mark.parametrize("names", [(0, 1), (False, True), ("cat", "dog")])
def test_works_in_scikit_learn_with_any_kind_of_class(names):
    X, y = flows(600, 0)
    y = pd.Series(np.where(y == "normal", *names))
    assert cross_val_score(IDUDetector(**SMALL), X, y, cv=2).min() > 0.95


@pytest.mark.parametrize(
    ("y", "settings", "message"),
    [
        (["normal"] * 4, {}, "every row is of one class, normal"),
        (["normal", None, "flood", "flood"], {}, "row 2 has none"),
        ([0.5, 1.2, 0.1, 0.3], {}, "continuous"),
        ([0, 1], {}, "2 for 4 rows"),
        ([0, 1, 0, 1], {"false_alarms": 2}, "false_alarms must be"),
        ([0, 1, 0, 1], {"epochs": 0}, "epochs must be"),
    ],
)
def test_what_cannot_be_learned_is_refused(y, settings, message):
    with pytest.raises(InputError, match=message):
        IDUDetector(**settings).fit(flows(4, 0)[0], y)
