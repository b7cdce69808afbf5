"""What `fit` and `triage` share: how a table's columns are named, and told of when left out."""

import sys
from collections.abc import Mapping
from typing import Annotated

import typer

from provgraph.output import printable

Drop = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="A column to leave out; repeat it, or use commas."),
]
Keep = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="Use a column though it looks like an id or a label."),
]
Benign = Annotated[
    list[str] | None,
    typer.Option(metavar="VALUE", help="A label that means benign, besides 0, normal and benign."),
]


def show_left_out(reasons: Mapping[str, str]) -> None:
    """Name the columns that were not used, and why."""
    for name, reason in reasons.items():
        print(printable(f"provgraph: left out column {name!r}, as {reason}"), file=sys.stderr)
