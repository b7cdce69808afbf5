"""Time columns in their usual spellings."""

import pandas as pd

from provgraph.output import PathLike


def parse_times(column: pd.Series, source: PathLike) -> pd.Series:
    """Return nanoseconds since 1970 in UTC, as nullable Int64 with NA for empty cells."""
    if pd.api.types.is_integer_dtype(column):
        digits = len(str(int(column.max())))
        return column.astype("Int64") * 1000 ** max(0, (20 - digits) // 3)
    times = pd.to_datetime(column, utc=True, format="ISO8601").dt.as_unit("ns")
    return times.astype("int64").astype("Int64").mask(times.isna())
