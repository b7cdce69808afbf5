from pathlib import Path
from typing import Annotated

import typer

from provgraph.cli import display, options
from provgraph.errors import InputError


def command(
    logs: Annotated[list[Path], typer.Argument(help="Log files, folders or archives.")],
    out: Annotated[Path, typer.Option(help="Folder for the store.")],
    column: Annotated[
        list[str] | None,
        typer.Option(help="An event table's own name for a column, as in time=ts; repeatable."),
    ] = None,
    skip_invalid: options.SkipInvalid = False,
) -> None:
    """Read logs into a store, which every other command opens at once."""
    from provgraph.graph.store import read_nodes
    from provgraph.readers.trace import ingest
    from provgraph.workflows.summary import summarise

    if any("=" not in pair for pair in column or ()):
        raise InputError("--column takes a pair such as time=ts")
    columns = dict(pair.split("=", 1) for pair in column or ())
    ledger = ingest(logs, out=out, columns=columns, skip_invalid=skip_invalid)
    display.show_summary(summarise(read_nodes(out, ["kind"]), ledger))
