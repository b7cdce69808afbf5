"""A table's column names, without reading its rows."""

import pyarrow.parquet

from provgraph.output import PathLike
from provgraph.tables.delimited import open_delimited
from provgraph.tables.reader import PARQUET, WORKBOOK, format_suffix, parquet_errors, read_table


def column_names(path: PathLike) -> list[str]:
    """Return the names in a table's header."""
    if format_suffix(path) in PARQUET:
        with parquet_errors(path):
            return pyarrow.parquet.read_schema(path).names
    if format_suffix(path) in WORKBOOK:
        return list(read_table(path, text=True))
    with open_delimited(path, None) as file:
        return file.names
