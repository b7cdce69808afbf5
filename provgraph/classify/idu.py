"""IDU-Detector: encoding, resampling, feature selection and DenseAttDNN as one classifier."""

import math
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.ensemble import RandomForestClassifier
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from provgraph.base import Classifier, Matrix
from provgraph.classify.dense_attention import DenseAttDNN
from provgraph.classify.resampling import oversample, scramble
from provgraph.classify.tags import is_benign
from provgraph.errors import InputError
from provgraph.features.numeric import NumericEncoder

_FOREST_ROWS_PER_CLASS = 5000
_STAND_INS_PER_BENIGN_ROW = 0.3
_SCRAMBLED_SHARE = 0.2
_RAMPS = 8
_BALANCE = 0.0
_LEAST_BATCHES = 8
_TINY = np.finfo(float).tiny


class IDUDetector(Classifier):
    """Classify rows of numbers and categories, such as network records, with rare attack classes.

    The table is encoded by `NumericEncoder`, rare classes are oversampled, a random forest
    selects features, and `DenseAttDNN` learns the classes.
    """

    def __init__(
        self,
        *,
        rare_share: float = 0.01,
        kept_importance: float = 0.999,
        novel_alarms: float = 0.002,
        width: int = 64,
        depth: int = 2,
        epochs: int = 12,
        batch_size: int = 512,
        learning_rate: float = 5e-3,
        device: str = "auto",
        random_state: int | None = 0,
    ) -> None:
        self.rare_share = rare_share
        self.kept_importance = kept_importance
        self.novel_alarms = novel_alarms
        self.width = width
        self.depth = depth
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.device = device
        self.random_state = random_state

    def fit(self, X: Matrix, y: Any) -> Self:
        """Learn the classes `y`, which may be names or whole numbers."""
        self._check_settings()
        self.encoder_ = NumericEncoder().fit(X)
        self.n_features_in_ = self.encoder_.n_features_in_
        rows = self.encoder_.transform(X)
        self.classes_, codes = _check_classes(y, len(rows))
        rng = np.random.default_rng(self.random_state)

        benign = is_benign(self.classes_)
        held = self._hold_out(benign[codes], rng)
        held_rows = rows[held]
        rows, codes = oversample(rows[~held], codes[~held], self.rare_share, rng)
        self._select_features(rows, codes, rng)
        rows = rows[:, self.selected_]
        if held.any():
            originals = np.flatnonzero(benign[codes])
            originals = rng.choice(originals, int(_STAND_INS_PER_BENIGN_ROW * len(originals)))
            sources = self.encoder_.sources_[self.selected_]
            rows = np.concatenate([rows, scramble(rows, originals, sources, _SCRAMBLED_SHARE, rng)])
            codes = np.concatenate([codes, np.full(len(originals), len(self.classes_))])
        self.network_ = self._new_network(len(rows)).fit(rows, codes)
        self.benign_novelty_ = np.empty(0)
        if held.any():
            self.benign_novelty_ = np.sort(self._novelty(self._network_odds(held_rows)))
        return self

    def predict_proba(self, X: Matrix) -> np.ndarray:
        """Return probabilities of shape (n_rows, n_classes), in the order of `classes_`."""
        check_is_fitted(self, "benign_novelty_")
        rows = self.encoder_.transform(X)
        if not len(rows):
            return np.empty((0, len(self.classes_)))
        odds = self._network_odds(rows)
        probabilities = special.softmax(odds[:, : len(self.classes_)], axis=1)
        if n_held := len(self.benign_novelty_):
            benign = is_benign(self.classes_)
            as_novel = n_held - np.searchsorted(self.benign_novelty_, self._novelty(odds))
            # Even odds for a row that only `novel_alarms` of benign rows are as novel as.
            share = self.novel_alarms / (self.novel_alarms + (as_novel + 1) / (n_held + 1))
            moved = probabilities * benign * share[:, None]
            nearest_attack = np.where(benign, -1, probabilities).argmax(axis=1)
            probabilities -= moved
            probabilities[np.arange(len(rows)), nearest_attack] += moved.sum(axis=1)
        return probabilities

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.allow_nan = inputs.categorical = inputs.sparse = inputs.string = True
        return tags

    def _hold_out(self, benign: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a mask of benign rows to measure novelty against; none if there are too few."""
        held = np.zeros(len(benign), dtype=bool)
        spare = benign.sum() // 5
        if spare * self.novel_alarms >= 1 and not benign.all():
            size = min(spare, math.ceil(10 / self.novel_alarms))
            held[rng.choice(np.flatnonzero(benign), size, replace=False)] = True
        return held

    def _select_features(
        self, rows: np.ndarray, codes: np.ndarray, rng: np.random.Generator
    ) -> None:
        shuffled = pd.Series(codes).sample(frac=1, random_state=rng)
        sample = shuffled.groupby(shuffled).head(_FOREST_ROWS_PER_CLASS).index
        forest = RandomForestClassifier(
            50, class_weight="balanced", random_state=int(rng.integers(2**32))
        )
        self.importances_ = forest.fit(rows[sample], codes[sample]).feature_importances_
        order = np.argsort(-self.importances_, kind="stable")
        above = np.cumsum(self.importances_[order]) - self.importances_[order]
        self.selected_ = np.sort(
            order[(above < self.kept_importance) | (self.kept_importance == 1)]
        )

    def _new_network(self, n_rows: int) -> DenseAttDNN:
        return DenseAttDNN(
            width=self.width,
            depth=self.depth,
            ramps=_RAMPS,
            epochs=self.epochs,
            batch_size=min(self.batch_size, max(32, n_rows // _LEAST_BATCHES)),
            learning_rate=self.learning_rate,
            balance=_BALANCE,
            validation_share=0,
            device=self.device,
            random_state=self.random_state,
        )

    def _network_odds(self, rows: np.ndarray) -> np.ndarray:
        self.network_.set_params(device=self.device)
        return np.log(self.network_.predict_proba(rows[:, self.selected_]).clip(_TINY))

    def _novelty(self, odds: np.ndarray) -> np.ndarray:
        return odds[:, -1] - odds[:, :-1][:, is_benign(self.classes_)].max(axis=1)

    def _check_settings(self) -> None:
        if not 0 <= self.rare_share <= 1:
            raise InputError(f"rare_share must be in [0, 1], got {self.rare_share}")
        if not 0 < self.kept_importance <= 1:
            raise InputError(f"kept_importance must be in (0, 1], got {self.kept_importance}")
        if not 0 <= self.novel_alarms < 1:
            raise InputError(f"novel_alarms must be in [0, 1), got {self.novel_alarms}")


def _check_classes(y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes, and each row's position among them."""
    try:
        y = column_or_1d(y, warn=True)
        if len(y) != n_rows:
            raise ValueError(f"there are {len(y)} for {n_rows} rows")
        if (missing := pd.isna(y)).any():
            raise ValueError(f"row {missing.argmax() + 1} has none")
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
    except (TypeError, ValueError) as error:
        raise InputError(f"IDUDetector cannot use these classes: {error}") from error
    if len(classes) < 2:
        raise InputError(f"every row is of one class, {y[0]}; a classifier needs two or more")
    return classes, codes
