"""Reading a whole table, whatever its format."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from provgraph.errors import InputError
from provgraph.output import PathLike
from provgraph.tables.columns import clean_names, find_column, is_nameless
from provgraph.tables.delimited import open_delimited, to_table
from provgraph.tables.layout import SAMPLE_ROWS, find_layout, is_blank
from provgraph.tables.suffixes import PARQUET, WORKBOOK, format_suffix
from provgraph.tables.values import from_integers, infer_types, type_columns


def read_table(
    path: PathLike,
    *,
    header: bool | None = None,
    text: bool | Collection[str] = False,
    keep_empty_rows: bool = False,
) -> pd.DataFrame:
    """Read a CSV or TSV file (plain or compressed), a Parquet file or a workbook.

    Parameters
    ----------
    header
        Whether the first row holds names; by default its cells decide. Without a header,
        columns are named "1", "2" and so on, and the frame's `attrs["headerless"]` is True.
    text
        True, or the names of some columns, to get cells as written: `str`, and missing only
        where empty. Parquet columns keep their stored type. `infer_types` does the rest later.
    keep_empty_rows
        Keep a row of empty cells (`,,,`) that lies above a filled one. Blank lines always go.

    Returns
    -------
    Columns of int64 (True and False are 1 and 0), float64 or trimmed `str`. Integers beside
    empty cells are float64, or nullable Int64 where floats would round them. There may be no rows.
    """
    suffix = format_suffix(path)
    if suffix in PARQUET:
        cells = _read_parquet(path)
        return cells if text is True else infer_types(cells, path, _named(cells, text))
    if suffix in WORKBOOK:
        table, headerless = _read_workbook(path, header)
    else:
        with open_delimited(path, header) as file:
            table, headerless = file.cells(), file.headerless
    columns = _tidy(table, path, keep_empty_rows)
    kept = set(columns) if text is True else _named(columns, text)
    typed = type_columns({name: columns[name] for name in columns if name not in kept}, path)
    typed |= {name: pd.array(columns[name], dtype="str") for name in kept}
    frame = pd.DataFrame({name: typed[name] for name in columns})
    if headerless:
        frame.attrs["headerless"] = True
    return frame


def column_names(path: PathLike) -> list[str]:
    """Return the names in a table's header, without reading all its rows."""
    if format_suffix(path) in PARQUET:
        import pyarrow.parquet

        with parquet_errors(path):
            return pyarrow.parquet.read_schema(path).names
    if format_suffix(path) in WORKBOOK:
        return list(read_table(path, text=True))
    with open_delimited(path, None) as file:
        return file.names


def _named(columns: Iterable[str], text: bool | Collection[str]) -> set[str]:
    found = () if isinstance(text, bool) else (find_column(columns, name) for name in text)
    return {name for name in found if name is not None}


@contextmanager
def parquet_errors(path: PathLike) -> Iterator[None]:
    Path(path).stat()  # A missing file is reported as it is for any other format.
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path}: is not a whole Parquet file ({error})") from error


def _read_parquet(path: PathLike) -> pd.DataFrame:
    import pyarrow.parquet

    with parquet_errors(path):
        return from_parquet(pyarrow.parquet.read_table(Path(path)))


def from_parquet(table: pa.Table) -> pd.DataFrame:
    """Return the columns that the same frame would have as CSV: a stored index comes first."""
    stored = (table.schema.pandas_metadata or {}).get("index_columns", [])
    index = [name for name in stored if isinstance(name, str)]
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if pa.types.is_boolean(column.type):
            column = column.cast(pa.int64())
        if pa.types.is_decimal(column.type):
            column = column.cast(pa.string())
        is_integer = pa.types.is_integer(column.type)
        if name.startswith("__index_level_") and is_integer:
            continue  # Row numbers left over from filtering.
        columns.append((name, from_integers(column) if is_integer else column.to_pandas()))
    columns.sort(key=lambda named: named[0] not in index)
    names = clean_names("" if name.startswith("__index_level_") else name for name, _ in columns)
    return pd.DataFrame({name: column for name, (_, column) in zip(names, columns, strict=True)})


def _read_workbook(path: PathLike, header: bool | None) -> tuple[pa.Table, bool]:
    from python_calamine import CalamineError, CalamineWorkbook

    with Path(path).open("rb") as file:
        try:
            book = CalamineWorkbook.from_filelike(file)
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python()
                for name in book.sheet_names
            }
        except CalamineError as error:
            raise InputError(f"{path}: is not a whole workbook ({error})") from error
    filled = {name: rows for name, rows in sheets.items() if rows}
    # A sheet of notes beside the table has one row or one column.
    tables = {name: rows for name, rows in filled.items() if min(len(rows), len(rows[0])) > 1}
    tables = tables or filled
    if len(tables) > 1:
        raise InputError(f"{path}: has tables on the sheets {list(tables)}; save one by itself")
    rows = [[_cell_text(cell) for cell in row] for sheet in tables.values() for row in sheet]
    if all(map(is_blank, rows[:SAMPLE_ROWS])):
        raise InputError(f"{path}: is empty")
    names, first_row, headerless = find_layout(rows[:SAMPLE_ROWS], header)
    return to_table(rows[first_row:], names), headerless


def _cell_text(cell: object) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _tidy(table: pa.Table, path: PathLike, keep_empty_rows: bool) -> dict[str, pa.ChunkedArray]:
    """Drop empty rows, repeated headers and nameless empty columns; refuse a row of totals."""
    # A row of dashes is a rule under the header, or a row of units without any.
    nothing = ["", "-"] if table.num_columns > 2 else [""]
    empty = _rows_like(table, [nothing] * table.num_columns)
    filled = np.flatnonzero(~empty)
    if keep_empty_rows and len(filled):
        empty[: filled[-1]] = False
    dropped = empty
    if any(name[:1].isalpha() for name in table.column_names):
        dropped |= _rows_like(table, [[name] for name in table.column_names])
    if dropped.any():
        table = table.filter(~dropped)
    if table.num_rows > 2 and table.num_columns > 1:
        first = pc.utf8_lower(pc.utf8_trim(table.column(0), " :"))
        if pc.index(first, "total").as_py() == table.num_rows - 1:
            raise InputError(f"{path}: the last row holds totals, not a record; delete it")
    return {
        name: column
        for name, column in zip(table.column_names, table.columns, strict=True)
        if not is_nameless(name) or pc.any(pc.not_equal(_trimmed(column), "")).as_py()
    }


def _trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_trim_whitespace(column.fill_null(""))


def _rows_like(table: pa.Table, cells: list[list[str]]) -> np.ndarray:
    """Return which rows have, in every column, one of the cells given for it."""
    alike = np.ones(table.num_rows, bool)
    for place, allowed in enumerate(cells):
        if not alike.any():
            break
        alike &= pc.is_in(_trimmed(table.column(place)), pa.array(allowed)).to_numpy()
    return alike
