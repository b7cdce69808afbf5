"""The CPU against CUDA on large synthetic inputs: `python -m benchmarks.cuda`.

`--shares` needs no card. It gives the share of the CPU's time spent outside torch's operations,
which no card shortens.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch.overrides import TorchFunctionMode

from benchmarks.measure import print_table
from benchmarks.views_speed import LARGEST, largest_view
from provgraph.detect import ADAEN
from provgraph.impute import CausalImputer

EVENTS = 1_000_000
_WARM_UP = 0.001


def gappy_events(n_rows: int) -> pd.DataFrame:
    """Return events of overlapping processes on a few busy files, with a fifth of cells missing."""
    rng = np.random.default_rng(0)
    process, file = np.arange(n_rows) // 20 + rng.integers(8, size=n_rows), rng.zipf(1.3, n_rows)
    names = {
        "type": rng.integers(12, size=n_rows),
        "process": process,
        "program": process % 97,
        "object": file % 50_000,
        "path": file % 50_000 // 2,
    }
    events = pd.DataFrame(names, dtype="str").assign(
        thread=2 * process + rng.integers(2, size=n_rows), size=file % 4096, time=range(n_rows)
    )
    return events.mask(rng.random(events.shape) < 0.2)


def jobs(device: str, scale: float) -> Iterator[tuple[str, Callable[[], object]]]:
    """Yield the work to time, in order. Without early stopping, each device takes equal steps."""
    events = gappy_events(round(scale * EVENTS))
    view = largest_view()[: round(scale * LARGEST[0])]
    imputer = CausalImputer(epochs=8 if scale > _WARM_UP else 1, patience=8, device=device)
    detector = ADAEN(epochs=max(1, round(300 * scale)), patience=300, device=device)
    for model, use, X in ((imputer, "transform", events), (detector, "anomaly_score", view)):
        for step in ("fit", use):
            title = f"`{type(model).__name__}.{step}`, {X.shape[0]:,} x {X.shape[1]:,}"
            yield title, partial(getattr(model, step), X)


def seconds(job: Callable[[], object]) -> float:
    """Return a job's duration. Its result is on the host, so the card has finished too."""
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def warm_jobs(device: str, scale: float) -> Iterator[tuple[str, Callable[[], object]]]:
    """Return `jobs`, once imports, compilation and the card's start-up are out of the way."""
    for _, job in jobs(device, _WARM_UP):
        job()
    return jobs(device, scale)


def compare(devices: Sequence[str], scale: float) -> None:
    """Print each job's time on two devices, and the ratio."""
    first, second = (
        {title: seconds(job) for title, job in warm_jobs(device, scale)} for device in devices
    )
    print_table(
        ["Synthetic input", *(f"{device}, s" for device in devices), "Ratio"],
        (
            [job, *(f"{n:.1f}" for n in (first[job], second[job], first[job] / second[job]))]
            for job in first
        ),
    )


class _TorchClock(TorchFunctionMode):
    total = 0.0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        start = time.perf_counter()
        result = function(*args, **(kwargs or {}))
        self.total += time.perf_counter() - start
        return result


def shares(scale: float) -> None:
    """Print how much of each job's time on the CPU is spent outside torch."""
    rows = []
    for title, job in warm_jobs("cpu", scale):
        with _TorchClock() as clock:
            whole = seconds(job)
        rows.append([title, f"{1 - clock.total / whole:.0%}"])
    print_table(["Synthetic input", "Outside torch"], rows)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shares", action="store_true", help="time the CPU alone, by part")
    parser.add_argument("--scale", type=float, default=1, help="of rows and of ADAEN's epochs")
    given = parser.parse_args(arguments)
    if not given.shares and not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no CUDA device; only --shares runs without one")
    print(f"torch {torch.__version__}, CPU cores: {os.cpu_count()}")
    if given.shares:
        shares(given.scale)
    else:
        print(f"Card: {torch.cuda.get_device_name()}")
        compare(["cpu", "cuda"], given.scale)


if __name__ == "__main__":
    main()
