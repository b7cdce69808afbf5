"""The `provgraph` command: its subcommands, and how failures reach the user."""

import gc
import pkgutil
import sys
from importlib import import_module
from typing import Annotated, NoReturn

import typer

import provgraph
from provgraph.cli import commands
from provgraph.cli.lists import ListCommand
from provgraph.errors import ProvgraphError
from provgraph.output import printable

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for module in pkgutil.iter_modules(commands.__path__):
    function = import_module(f"{commands.__name__}.{module.name}").command
    app.command(module.name, cls=ListCommand)(function)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"provgraph {provgraph.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Turn system audit logs into a provenance graph and find the attack in it."""


def main(arguments: list[str] | None = None) -> None:
    """Run one command. Bad input ends with one message and status 2."""
    # Importing torch and reading text logs make millions of objects and next to no cycles.
    gc.set_threshold(100_000)
    try:
        app(arguments, prog_name="provgraph")
    except ProvgraphError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))


def _fail(message: str) -> NoReturn:
    print(f"provgraph: error: {printable(message)}", file=sys.stderr)
    sys.exit(2)
