"""Maximum-likelihood imputation under a multivariate Gaussian."""

import numpy as np

from provgraph.impute.table import NumericImputer

# Keeps the covariance invertible with copied columns, or fewer rows than columns.
_RIDGE = 1e-6
_TOLERANCE = 1e-5


class EMImputer(NumericImputer):
    """Fit a Gaussian by expectation-maximisation, and fill cells with their conditional means.

    Attributes
    ----------
    location_, covariance_ : ndarray
        The Gaussian, over the standardised columns.
    """

    def __init__(self, *, max_iter: int = 100) -> None:
        self.max_iter = max_iter

    def _fit_numbers(self, values: np.ndarray) -> None:
        self.location_, self.covariance_ = fit_gaussian(values, self.max_iter)

    def _estimate_numbers(self, values: np.ndarray) -> np.ndarray:
        return _expect(values, _rows_by_pattern(values), self.location_, self.covariance_)[0]


def fit_gaussian(values: np.ndarray, max_iter: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the most likely mean and covariance of roughly standardised rows with gaps."""
    n_rows, n_columns = values.shape
    location, covariance = np.zeros(n_columns), np.eye(n_columns)
    patterns = _rows_by_pattern(values)
    for _ in range(max_iter):
        filled, uncertainty = _expect(values, patterns, location, covariance)
        previous, location = covariance, filled.mean(axis=0)
        centred = filled - location
        covariance = (centred.T @ centred + uncertainty) / n_rows
        if np.abs(covariance - previous).max() < _TOLERANCE:
            break
    return location, covariance


def _expect(
    values: np.ndarray, patterns: list[np.ndarray], location: np.ndarray, covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the filled rows, and the sum of their conditional covariances."""
    precision = np.linalg.inv(covariance + _RIDGE * np.eye(values.shape[1]))
    missing = np.isnan(values)
    centred = np.where(missing, 0, values - location)
    pull = centred @ precision
    uncertainty = np.zeros_like(precision)
    for rows in patterns:
        gaps = np.flatnonzero(missing[rows[0]])
        spread = np.linalg.inv(precision[gaps[:, None], gaps])
        centred[rows[:, None], gaps] = -pull[rows[:, None], gaps] @ spread
        uncertainty[gaps[:, None], gaps] += len(rows) * spread
    return centred + location, uncertainty


def _rows_by_pattern(values: np.ndarray) -> list[np.ndarray]:
    """Group the incomplete rows by which of their cells are missing."""
    missing = np.isnan(values)
    rows = np.flatnonzero(missing.any(axis=1))
    if not len(rows):
        return []
    packed = np.packbits(missing[rows], axis=1)
    order = np.lexsort(packed.T)
    changes = np.diff(packed[order], axis=0).any(axis=1)
    return np.split(rows[order], np.flatnonzero(changes) + 1)
