"""Tables of an id and many columns of 0 and 1, read piece by piece into a sparse matrix."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from provgraph.errors import InputError
from provgraph.output import PathLike
from provgraph.tables.reader import (
    PARQUET,
    format_suffix,
    from_parquet,
    parquet_errors,
    read_table,
)

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_PIECE_CELLS = 2**23
Piece = tuple[list[str], np.ndarray]


class Flags(NamedTuple):
    """Row ids as written but trimmed, column names, and a boolean CSR matrix, in file order."""

    ids: list[str]
    columns: list[str]
    matrix: "csr_array"


def read_flags(path: PathLike) -> Flags:
    """Read a table with an id column and otherwise 0 and 1, without ever holding it dense."""
    suffix = format_suffix(path)
    if suffix in PARQUET:
        import pyarrow as pa
        import pyarrow.parquet

        with parquet_errors(path), pyarrow.parquet.ParquetFile(Path(path)) as file:
            names = list(from_parquet(file.schema_arrow.empty_table()))
            batches = file.iter_batches(max(1, _PIECE_CELLS // len(names)))
            frames = (from_parquet(pa.table(batch)) for batch in batches)
            return _gather(names, (_piece(frame, path) for frame in frames))
    frame = read_table(path, header=True, text=True)
    return _gather(list(frame), [_piece(frame, path)])


def _piece(frame: pd.DataFrame, path: PathLike) -> Piece:
    from provgraph.tables.values import parse_numbers

    cells = pd.Series(frame.iloc[:, 1:].to_numpy().ravel())
    values = parse_numbers(cells, path).to_numpy().reshape(len(frame), -1)
    if not np.isin(values, (0, 1)).all():
        raise InputError(f"{path}: expected only 0 and 1 beside the ids")
    return frame.iloc[:, 0].astype("str").str.strip().tolist(), values == 1


def _gather(names: list[str], pieces: Iterable[Piece]) -> Flags:
    from scipy import sparse

    ids, blocks = [], [sparse.csr_array((0, len(names) - 1), dtype=bool)]
    for piece_ids, block in pieces:
        ids += piece_ids
        blocks.append(sparse.csr_array(block))
    return Flags(ids, names[1:], sparse.vstack(blocks, format="csr"))
