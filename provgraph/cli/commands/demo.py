from pathlib import Path
from typing import Annotated

import typer

from provgraph.cli import options
from provgraph.cli.commands import detect


def command(
    out: options.OutFolder = Path("demo"),
    events: Annotated[int, typer.Option(min=1, help="About how many events to write.")] = 20_000,
    seed: options.Seed = 0,
    device: options.Device = "auto",
) -> None:
    """Write a synthetic log with a planted attack, and run detect on it."""
    from provgraph.synthetic import write_demo

    demo = write_demo(out, events=events, seed=seed)
    print(f"Wrote the synthetic log {demo.log} and its labels, {demo.labels}\n")
    detect.command([demo.log], out, seed=seed, device=device)
    print(f"To judge the ranking: provgraph evaluate {out / 'ranking.csv'} --labels {demo.labels}")
