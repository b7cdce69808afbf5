"""From cells as written to numbers and text. Rules run once per distinct cell of a column."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from provgraph.errors import InputError
from provgraph.output import PathLike

# The apostrophe that `write_table` puts before text that a spreadsheet would run.
FORMULA_GUARD = r"^'('*\s*[=+@-])"
TRUTHS = {"false": 0, "true": 1}
# These mean "no value" only among numbers: a process may well be called `null`.
NO_NUMBER = ("na", "n/a", "nan", "-nan", "<na>", "null", "none", "?", "-", "#n/a", "#div/0!")
NO_NUMBER += ("#value!", "#num!", "#ref!", "#name?", "#null!")

_SPACE = "[ '\u00a0\u202f\u2019]"
_INTEGER = r"-?(0|[1-9]\d*)"
# Hex such as 1e5 has neither a decimal mark nor a sign in its exponent.
_NOT_HEX = r".*[.,+-].*"


def _number(point: str, group: str) -> str:
    whole = rf"(0|[1-9]\d*|[1-9]\d{{0,2}}(({group}|{_SPACE})\d{{3}})+)"
    return rf"[+-]?(({whole}({point}\d*)?|{point}\d+)(e[+-]?\d+)?|inf|infinity)"


_NUMBER = {".": _number(r"\.", ","), ",": _number(",", r"\.")}


class _Column(NamedTuple):
    codes: pa.Array
    distinct: pa.Array  # Trimmed; null where empty.
    numerals: pa.Array  # The same, respelled as numbers are; null where there is no number.
    marks: str  # The decimal marks with which every cell is a number.
    plain: bool  # Whether every cell is a bare integer.


def infer_types(cells: pd.DataFrame, source: PathLike, text: Collection[str] = ()) -> pd.DataFrame:
    """Return what `read_table` gives by default, from what it gives with `text=True`."""
    columns = {
        name: _survey(pa.array(column, pa.large_string()))
        for name, column in cells.items()
        if name not in text and isinstance(column.dtype, pd.StringDtype)
    }
    # A column that settles the decimal mark settles it for the others.
    settled = {column.marks for column in columns.values()} & {".", ","}
    typed = {}
    for name, column in columns.items():
        if column.marks:
            typed[name] = _numbers(column, "".join(settled), f"{source}: column {name!r}")
        else:
            words = pc.replace_substring_regex(column.distinct, FORMULA_GUARD, r"\1")
            typed[name] = pd.array(words.take(column.codes), dtype="str")
    return pd.DataFrame(
        {name: typed[name] if name in typed else cells[name] for name in cells.columns},
        index=cells.index,
    )


def parse_numbers(column: pd.Series, source: PathLike) -> pd.Series:
    """Return a column that must hold numbers, or raise naming the first cell that is not one.

    >>> parse_numbers(pd.Series(["0,5", " 2", "n/a"]), "scores.csv").tolist()
    [0.5, 2.0, nan]
    """
    if pd.api.types.is_numeric_dtype(column):
        return column
    where = f"{source}: column {column.name!r}"
    found = _survey(pa.array(column.astype("str"), pa.large_string()), surely_numbers=True)
    if not found.marks:
        fits = max((_match(found.numerals, form) for form in _NUMBER.values()), key=np.sum)
        raise InputError(f"{where}, {_first(found, ~fits)} is not a number")
    return pd.Series(_numbers(found, "", where), index=column.index, name=column.name)


def _match(cells: pa.Array, pattern: str, *, empty: bool = True) -> np.ndarray:
    matched = pc.match_substring_regex(cells, f"^({pattern})$")
    return matched.fill_null(empty).to_numpy(zero_copy_only=False)


def _blank(cells: pa.Array, spellings: Collection[str]) -> pa.Array:
    return pc.if_else(pc.is_in(cells, pa.array(spellings, cells.type)), None, cells)


def _first(column: _Column, chosen: np.ndarray) -> str:
    code = int(chosen.argmax())
    return f"row {pc.index(column.codes, code).as_py() + 1}: {column.distinct[code].as_py()[:60]!r}"


def _survey(cells: pa.Array | pa.ChunkedArray, *, surely_numbers: bool = False) -> _Column:
    encoded = cells.dictionary_encode()
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    distinct = _blank(pc.utf8_trim_whitespace(encoded.dictionary), [""])
    if _match(distinct, _INTEGER).all():
        return _Column(encoded.indices, distinct, distinct, ".,", True)

    numerals = _blank(pc.utf8_lower(distinct), NO_NUMBER)
    if not surely_numbers and numerals.null_count == len(numerals):
        return _Column(encoded.indices, distinct, numerals, "", False)
    for word, truth in TRUTHS.items():
        numerals = pc.if_else(pc.equal(numerals, word), str(truth), numerals)
    numerals = pc.replace_substring(numerals, "\u2212", "-")
    if surely_numbers:
        numerals = pc.replace_substring_regex(numerals, r"^(-?)0+(\d)", r"\1\2")
    marks = "".join(mark for mark, form in _NUMBER.items() if _match(numerals, form).all())
    if marks and not surely_numbers:
        is_hex = _match(numerals, r"\d+e\d+", empty=False).any()
        if is_hex and not _match(numerals, _NOT_HEX, empty=False).any():
            marks = ""
    return _Column(encoded.indices, distinct, numerals, marks, False)


def _numbers(column: _Column, settled: str, where: str) -> np.ndarray | pd.arrays.IntegerArray:
    numerals = column.numerals
    if not column.plain:
        mark = column.marks if len(column.marks) == 1 else settled
        if len(mark) != 1:
            mark = "."
            if (unclear := _match(numerals, ".*,.*", empty=False)).any():
                raise InputError(
                    f"{where}, {_first(column, unclear)} has a decimal comma or a thousands "
                    "separator; save the numbers with a decimal point and no separators"
                )
        group = "," if mark == "." else r"\."
        numerals = pc.replace_substring_regex(numerals, rf"{group}|{_SPACE}|^\+", "")
        numerals = pc.replace_substring(numerals, ",", ".")
    if column.plain or _match(numerals, _INTEGER).all():
        try:
            whole = numerals.cast(pa.int64()).take(column.codes)
        except pa.ArrowInvalid:  # Beyond 64 bits, so an identifier, which a float would round.
            return pd.array(column.distinct.take(column.codes), dtype="str")
        return from_integers(whole)
    return numerals.cast(pa.float64()).take(column.codes).to_numpy(zero_copy_only=False)


def from_integers(whole: pa.Array | pa.ChunkedArray) -> np.ndarray | pd.arrays.IntegerArray:
    """Return int64; beside empty cells float64, or nullable Int64 if floats would round."""
    if whole.null_count and any(
        abs(end or 0) > 2**53 for end in pc.min_max(whole).as_py().values()
    ):
        return pd.Int64Dtype().__from_arrow__(whole)
    return whole.to_numpy(zero_copy_only=False)
