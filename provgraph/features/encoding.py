"""Tables of numbers and categories as one matrix of floats, and back."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator

from provgraph.base import Matrix
from provgraph.errors import InputError

# A category that counts as observed, and is never imputed.
NOT_APPLICABLE = "(not applicable)"

# Squares of larger numbers overflow.
_LARGEST = 1e150


class Encoded(NamedTuple):
    """A table as floats, with NaN for its missing cells.

    Numbers are standardised. A category is its position in that column's `categories`, and
    `NOT_APPLICABLE` is -1. Columns of numbers have None for `categories`.
    """

    values: np.ndarray
    categories: Sequence[pd.Index | None]

    @property
    def is_categorical(self) -> np.ndarray:
        return np.array([labels is not None for labels in self.categories], dtype=bool)

    def has_value(self, column: int) -> np.ndarray:
        """Tell which cells of a column are neither missing nor `NOT_APPLICABLE`."""
        cells = self.values[:, column]
        return ~np.isnan(cells) if self.categories[column] is None else cells >= 0


class TableEncoder(BaseEstimator):
    """Learn each column's kind, scale and categories from its observed cells.

    Columns of integers, floats, times and durations are numbers; all others are categories.

    >>> table = pd.DataFrame({"call": ["write", None, "read"], "size": [1, 3, None]})
    >>> TableEncoder().fit(table).encode(table).values.tolist()
    [[1.0, -1.0], [nan, 1.0], [0.0, nan]]
    """

    def fit(self, X: Matrix, y: None = None) -> Self:
        """Learn the columns of `X`."""
        frame = as_frame(X)
        self.columns_ = [str(name) for name in frame.columns]
        self.categories_: list[list[Any] | None] = []
        self.origins_: list[int] = []
        self.means_, self.scales_ = np.zeros(frame.shape[1]), np.ones(frame.shape[1])
        for position, (_, column) in enumerate(frame.items()):
            observed = column.dropna()
            if not _holds_numbers(observed):
                self.categories_.append(_labels(observed.unique().tolist()))
                self.origins_.append(0)
                continue
            self.categories_.append(None)
            # A float cannot hold a time in nanoseconds, but holds its distance from the first.
            exact = _plain_numbers(observed)
            self.origins_.append(int(exact.min()) if exact.dtype.kind in "iu" and len(exact) else 0)
            if len(exact):
                offsets = _offsets(observed, self.origins_[-1])
                self.means_[position] = offsets.mean()
                self.scales_[position] = offsets.std() if np.ptp(offsets) else 1
        return self

    def encode(self, X: Matrix) -> Encoded:
        """Return a table with the columns of `fit` as floats. New categories follow the known."""
        frame = as_frame(X)
        values = np.full(frame.shape, np.nan, order="F")
        categories: list[pd.Index | None] = []
        for position, (_, column) in enumerate(frame.items()):
            if (known := self.categories_[position]) is None:
                present = column.notna().to_numpy()
                offsets = _offsets(column[present], self.origins_[position])
                values[present, position] = (offsets - self.means_[position]) / self.scales_[
                    position
                ]
                categories.append(None)
                continue
            codes, distinct = pd.factorize(column)
            found = distinct.tolist()
            labels = pd.Index([*known, *_labels(set(found).difference(known))], dtype=object)
            positions = labels.get_indexer(pd.Index(found, dtype=object))
            values[:, position] = np.append(positions, np.nan)[codes]
            categories.append(labels)
        return Encoded(values, categories)

    def fill(self, X: Matrix, estimates: Encoded) -> pd.DataFrame:
        """Return `X` with its missing cells decoded from `estimates`, keeping every dtype.

        Observed cells are never encoded and decoded, so they cannot change.
        """
        frame = as_frame(X).copy()
        for position, labels in enumerate(estimates.categories):
            cells = frame.iloc[:, position].array.copy()
            rows = np.flatnonzero(cells.isna() & ~np.isnan(estimates.values[:, position]))
            if not len(rows):
                continue
            wanted = estimates.values[rows, position]
            if labels is None:
                offsets = wanted * self.scales_[position] + self.means_[position]
                cells[rows] = _from_offsets(offsets, self.origins_[position], cells.dtype)
            else:
                chosen = labels[np.rint(wanted).clip(0, len(labels) - 1).astype(int)]
                if isinstance(cells, pd.Categorical):
                    if len(absent := chosen.difference(cells.categories, sort=False)):
                        cells = cells.add_categories(absent.tolist())
                elif len(rows) == len(cells):
                    # A column without any value has whatever dtype pandas guessed for it.
                    cells = cells.astype(object)
                cells[rows] = chosen.to_numpy()
            frame.isetitem(position, pd.Series(cells, index=frame.index, dtype=cells.dtype))
        return frame


def label_encode(table: pd.DataFrame) -> pd.DataFrame:
    """Return the paper's encoding: each cell's rank among its column's distinct texts.

    >>> label_encode(pd.DataFrame({"size": [9, 10, 9, 100]}))["size"].tolist()
    [2.0, 0.0, 2.0, 1.0]
    """
    ranks = {}
    for name, column in table.items():
        codes, distinct = pd.factorize(column)
        ranks[name] = np.append(pd.factorize(distinct.astype("str"), sort=True)[0], np.nan)[codes]
    return pd.DataFrame(ranks, index=table.index)


def mean_and_scale(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return what standardises each column's observed cells; a constant has a scale of 1."""
    observed = np.ma.masked_invalid(values)
    scale = observed.std(axis=0).filled(0)
    return observed.mean(axis=0).filled(0), np.where(scale > 1e-12, scale, 1)


def as_frame(X: Matrix) -> pd.DataFrame:
    """Return a DataFrame, an array, a list of rows or a sparse matrix as a DataFrame."""
    if isinstance(X, pd.DataFrame):
        return X
    if not isinstance(X, list | tuple):
        X = X.toarray() if sparse.issparse(X) else np.asarray(X)
    # Without `object`, rows of unequal length would get NumPy's own error.
    if (ndim := (X if isinstance(X, np.ndarray) else np.array(X, dtype=object)).ndim) != 2:
        raise InputError(
            f"expected a table of rows and columns, got {ndim} dimensions. "
            "Reshape your data into rows of equal length"
        )
    return pd.DataFrame(X).infer_objects()


def _labels(found: Any) -> list[Any]:
    return sorted((label for label in found if label != NOT_APPLICABLE), key=str)


def _holds_numbers(observed: pd.Series) -> bool:
    return observed.infer_objects().dtype.kind in "iufmM"


def _plain_numbers(observed: pd.Series) -> np.ndarray:
    if observed.dtype.kind in "mM":
        return observed.dt.as_unit("ns").astype("int64").to_numpy()
    try:
        return pd.to_numeric(observed).to_numpy()
    except (TypeError, ValueError) as error:
        raise InputError(f"column {observed.name!r} should hold numbers: {error}") from error


def _offsets(observed: pd.Series, origin: int) -> np.ndarray:
    numbers = _plain_numbers(observed)
    if numbers.dtype.kind == "i" and numbers.min(initial=0) >= 0 and 0 <= origin < 2**63:
        return (numbers.astype(np.int64) - origin).astype(float)
    offsets = numbers.astype(float) - origin
    if (np.abs(offsets) > _LARGEST).any():
        raise InputError(
            f"column {observed.name!r} holds infinite or huge values; make them missing"
        )
    return offsets


def _from_offsets(offsets: np.ndarray, origin: int, dtype: Any) -> Any:
    if dtype.kind not in "iumM":
        return pd.array(offsets + origin).astype(dtype)
    whole = np.array([round(offset) + origin for offset in offsets.tolist()], dtype=object)
    if dtype.kind == "m":
        return pd.to_timedelta(whole.astype(np.int64)).astype(dtype)
    if dtype.kind == "M":
        times = pd.to_datetime(whole.astype(np.int64), utc=True)
        return times.tz_convert(getattr(dtype, "tz", None)).astype(dtype)
    limits = np.iinfo(dtype.numpy_dtype)
    return pd.array(whole.clip(limits.min, limits.max), dtype=dtype)
