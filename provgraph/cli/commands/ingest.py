from pathlib import Path
from typing import Annotated

import typer

from provgraph.cli import display, options


def command(
    logs: Annotated[list[Path], typer.Argument(help="Log files, folders or archives.")],
    out: Annotated[Path, typer.Option(help="Folder for the store.")],
    skip_invalid: options.SkipInvalid = False,
) -> None:
    """Read logs into a store, which every other command opens at once."""
    from provgraph.graph.store import read_nodes
    from provgraph.readers.trace import ingest
    from provgraph.workflows.summary import summarise

    ledger = ingest(logs, out=out, skip_invalid=skip_invalid)
    display.show_summary(summarise(read_nodes(out, ["kind"]), ledger))
