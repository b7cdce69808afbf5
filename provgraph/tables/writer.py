"""Writing a table that is whole or absent, and safe to open in a spreadsheet."""

import re

import pandas as pd
from xopen import xopen

from provgraph.errors import InputError
from provgraph.output import PathLike, printable, replacing
from provgraph.tables.suffixes import PARQUET, WORKBOOK, format_suffix

_FORMULA = r"^'*\s*[=+@-]"
_HARMLESS = re.compile(r"\s*[-+]((\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?|[iI]nf(inity)?|)\s*")
_CONTROL = "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]"


def write_table(frame: pd.DataFrame, path: PathLike, *, verbatim: bool = False) -> None:
    """Write Parquet, TSV or CSV (which may be compressed) by suffix, without the index.

    Text that a spreadsheet would run gets a leading apostrophe, which `read_table` takes off
    again, and control characters are spelled out. `verbatim` turns both off; it is for handing
    users their own cells back, without a header if `read_table` found none.
    """
    suffix = format_suffix(path)
    if suffix in WORKBOOK:
        raise InputError(f"{path}: workbooks are not written; name a .csv or .parquet file")
    with replacing(path) as scratch:
        if suffix in PARQUET:
            frame.rename(columns=str).to_parquet(scratch, index=False)
            return
        # The csv module quotes a carriage return only if the line end holds one.
        has_return = verbatim and any(text.str.contains("\r").any() for _, text in _texts(frame))
        with xopen(scratch, "wt", encoding="utf-8", newline="", threads=0) as file:
            (frame if verbatim else _guarded(frame)).to_csv(
                file,
                index=False,
                header=not (verbatim and frame.attrs.get("headerless")),
                sep="\t" if suffix == ".tsv" else ",",
                lineterminator="\r\n" if has_return else "\n",
            )


def _texts(frame: pd.DataFrame) -> list[tuple[int, pd.Series]]:
    places = [place for place, dtype in enumerate(frame.dtypes) if dtype.kind not in "biufmM"]
    return [(place, frame.iloc[:, place].astype("str")) for place in places]


def _guard(text: str) -> str:
    text = re.sub(_CONTROL, lambda found: printable(found[0]), text)
    return f"'{text}" if re.match(_FORMULA, text) and not _HARMLESS.fullmatch(text) else text


def _guarded(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    for place, text in _texts(frame):
        risky = text.str.contains(f"{_FORMULA}|{_CONTROL}")
        if risky.any():
            frame.isetitem(place, text.mask(risky, text[risky].map(_guard)))
    return frame.rename(columns=lambda name: _guard(str(name)))
