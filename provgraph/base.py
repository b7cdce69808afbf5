"""The three kinds of estimator, all following scikit-learn's conventions.

Fitted state is NumPy arrays, plain containers and scikit-learn objects. Networks are kept as
arrays of weights, so every estimator saves without pickle and loads on any device.
"""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

# A DataFrame, an array or a SciPy sparse matrix, with one row per sample.
Matrix = Any


class Estimator(BaseEstimator):
    """Takes DataFrames, arrays and sparse matrices."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class MixedEstimator(Estimator):
    """Also takes text and missing cells."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


class Detector(Estimator, ABC):
    """Scores rows by how suspicious they are, without labels."""

    @abstractmethod
    def fit(self, X: Matrix, y: None = None) -> Self:
        """Learn what is usual in `X`."""

    @abstractmethod
    def anomaly_score(self, X: Matrix) -> np.ndarray:
        """Return one score per row, higher for more suspicious; other rows do not affect it."""


class BooleanDetector(Detector):
    """A detector for tables of zeros and ones, such as views."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags


class Classifier(ClassifierMixin, Estimator, ABC):
    """Assigns rows to the classes seen in training."""

    classes_: np.ndarray

    @abstractmethod
    def fit(self, X: Matrix, y: Any) -> Self:
        """Learn the classes `y` of the rows of `X`."""

    @abstractmethod
    def predict_proba(self, X: Matrix) -> np.ndarray:
        """Return probabilities of shape (n_rows, n_classes), in the order of `classes_`."""

    def predict(self, X: Matrix) -> np.ndarray:
        """Return each row's most probable class."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


class Imputer(OneToOneFeatureMixin, TransformerMixin, MixedEstimator, ABC):
    """Fills missing cells and leaves observed ones untouched."""

    @abstractmethod
    def fit(self, X: Matrix, y: None = None) -> Self:
        """Learn from the observed cells of `X`."""

    @abstractmethod
    def transform(self, X: Matrix) -> Matrix:
        """Return `X` with its missing cells filled."""
