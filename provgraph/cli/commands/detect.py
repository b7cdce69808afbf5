from pathlib import Path
from typing import Annotated

import typer

from provgraph.cli import display, options
from provgraph.registry import VIEW_DETECTORS


def command(
    inputs: options.Inputs,
    out: options.OutFolder,
    method: Annotated[
        str, typer.Option(help=f"default, causal, {', '.join(VIEW_DETECTORS)}.")
    ] = "default",
    labels: Annotated[
        list[Path] | None,
        typer.Option(help="A uuid,label file from which the causal method's classifier learns."),
    ] = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    skip_invalid: options.SkipInvalid = False,
) -> None:
    """Rank every process by how suspicious it is."""
    from provgraph.workflows.detect import detect

    ranking, run = detect(
        inputs,
        out,
        method=method,
        labels=labels or (),
        random_state=seed,
        device=device,
        skip_invalid=skip_invalid,
    )
    if "log" in run:
        display.warn_of_losses(run["log"])
    display.show_top(ranking)
    print(f"\nRanked {len(ranking):,} processes; the results are in {out}")
