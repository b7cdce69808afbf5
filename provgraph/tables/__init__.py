"""The one table reader and writer. Every form in which people save a table is handled here.

`read_table` gives typed columns, or cells as written; `read_flags` gives a table of 0 and 1 as
a sparse matrix, piece by piece; `write_table` writes one. `find_column`, `parse_numbers` and
`parse_times` serve callers that need a particular column.
"""

from provgraph.tables.columns import ID_NAMES, find_column, require_column
from provgraph.tables.flags import Flags, read_flags
from provgraph.tables.reader import is_table, read_table
from provgraph.tables.times import parse_times
from provgraph.tables.values import infer_types, parse_numbers
from provgraph.tables.writer import write_table

__all__ = [
    "ID_NAMES",
    "Flags",
    "find_column",
    "infer_types",
    "is_table",
    "parse_numbers",
    "parse_times",
    "read_flags",
    "read_table",
    "require_column",
    "write_table",
]
