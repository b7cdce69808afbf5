"""The one table reader and writer. Every form in which people save a table is handled here.

`read_table` gives typed columns, or cells as written; `read_flags` gives a table of 0 and 1 as
a sparse matrix, piece by piece; `write_table` writes one. `find_column`, `parse_numbers` and
`parse_times` serve callers that need a particular column.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
