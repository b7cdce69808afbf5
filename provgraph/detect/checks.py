"""What detectors require of their input."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_array, check_is_fitted

from provgraph.base import Matrix
from provgraph.errors import InputError


def check_numeric(estimator: Any, X: Matrix, *, reset: bool) -> np.ndarray | sparse.csr_array:
    """Return `X` as finite 32-bit floats, dense or CSR.

    With `reset`, the estimator records the columns of `X`; without, they must be those recorded.
    """
    if not reset:
        check_is_fitted(estimator)
    name = type(estimator).__name__
    try:
        matrix = check_array(X, accept_sparse="csr", dtype=np.float32)
    except ValueError as error:
        raise InputError(f"{name} cannot use this table: {error}") from error

    names = [str(column) for column in getattr(X, "columns", ())]
    if reset:
        estimator.n_features_in_ = matrix.shape[1]
        vars(estimator).pop("feature_names_in_", None)
        if names:
            estimator.feature_names_in_ = np.array(names, dtype=object)
    elif matrix.shape[1] != estimator.n_features_in_:
        raise InputError(
            f"X has {matrix.shape[1]} features, but {name} is expecting "
            f"{estimator.n_features_in_} features as input"
        )
    else:
        for found, expected in zip(
            names, getattr(estimator, "feature_names_in_", ()), strict=False
        ):
            if found != expected:
                raise InputError(f"X has column {found!r} where {name} was fitted on {expected!r}")
    return sparse.csr_array(matrix) if sparse.issparse(matrix) else matrix


def check_boolean(estimator: Any, X: Matrix, *, reset: bool) -> sparse.csr_array:
    """Return a table of zeros and ones as CSR, with sorted indices and no stored zeros."""
    matrix = sparse.csr_array(check_numeric(estimator, X, reset=reset), copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if len(wrong := np.flatnonzero(matrix.data != 1)):
        column = matrix.indices[wrong[0]]
        raise InputError(
            f"{type(estimator).__name__} takes only zeros and ones, but column "
            f"{X.columns[column] if hasattr(X, 'columns') else column} "
            f"holds {matrix.data[wrong[0]]:g}"
        )
    return matrix


def check_weights(sample_weight: np.ndarray | None, n_rows: int) -> np.ndarray:
    """Return a weight for each row, which is 1 by default."""
    weights = np.ones(n_rows) if sample_weight is None else np.asarray(sample_weight, dtype=float)
    if weights.shape != (n_rows,) or (weights < 0).any() or not 0 < weights.sum() < np.inf:
        raise InputError(
            f"sample_weight must be {n_rows} finite numbers, none negative and not all zero"
        )
    return weights


def check_range(estimator: Any, low: float, high: float | None, *settings: str) -> None:
    """Raise unless each of the estimator's named settings is from `low` to `high`."""
    for name in settings:
        value = getattr(estimator, name)
        if not low <= value <= (np.inf if high is None else high):
            wanted = f"at least {low}" if high is None else f"from {low} to {high}"
            raise InputError(f"{name} must be {wanted}, not {value!r}")
