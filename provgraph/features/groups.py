"""Numbering the distinct rows of integer columns, at once or a piece at a time."""

import numpy as np
import pandas as pd
from scipy import sparse


def group_rows(*columns: np.ndarray) -> np.ndarray:
    """Number the distinct rows of some columns, in order of first appearance.

    >>> group_rows(np.array([7, -1, 7, 7]), np.array([0, 0, 0, 5]))
    array([0, 1, 0, 2])
    """
    groups, n_groups = np.zeros(len(columns[0]), dtype=np.int64), 1
    for column in columns:
        codes, distinct = pd.factorize(column)
        # Several columns fit in one number, which is then hashed only once.
        if n_groups * len(distinct) >= 2**63:
            groups, found = pd.factorize(groups)
            n_groups = len(found)
        groups *= len(distinct)
        groups += codes
        n_groups *= len(distinct)
    return pd.factorize(groups)[0]


def first_rows(groups: np.ndarray) -> np.ndarray:
    """Return the first row of each group that `group_rows` made."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(groups), prepend=-1))


def pairs(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """Return a matrix that is true at the given places, which may repeat."""
    return sparse.csr_array((np.ones(len(rows), dtype=bool), (rows, columns)), shape)


class Groups:
    """`group_rows` for `n_rows` rows that come in pieces, keeping only the distinct ones."""

    def __init__(self, n_rows: int) -> None:
        self._of_row = np.empty(n_rows, np.int32)
        self._pieces: list[tuple[slice, np.ndarray]] = []

    def add(self, rows: slice, *columns: np.ndarray) -> None:
        """Take the next rows, as columns of numbers that fit in 32 bits."""
        self._of_row[rows] = groups = group_rows(*columns)
        first = first_rows(groups)
        self._pieces.append((rows, np.array([column[first] for column in columns], np.int32)))

    def finish(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the group of each row, and the columns of the distinct rows."""
        distinct = np.hstack([piece for _, piece in self._pieces])
        groups, start = group_rows(*distinct), 0
        while self._pieces:
            rows, piece = self._pieces.pop(0)
            self._of_row[rows] = groups[start:][self._of_row[rows]]
            start += piece.shape[1]
        return self._of_row, distinct[:, first_rows(groups)]
