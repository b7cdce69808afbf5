"""The pictures of docs/views.md and docs/hunting.md."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_COLOURS = ("#0072b2", "#d55e00", "#56b4e9", "#e69f00", "#777777")


def heat_map(means: Mapping[str, np.ndarray], views: Sequence[str], path: Path) -> None:
    """Draw each method's nDCG on each view, the best method on top."""
    methods = sorted(means, key=lambda method: -means[method].mean())
    cells = np.array([[*means[method], means[method].mean()] for method in methods])
    figure = Figure((9, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.imshow(cells, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), value in np.ndenumerate(cells):
        colour = "white" if value > 0.6 else "black"
        axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour)
    axes.axvline(len(views) - 0.5, color="white", linewidth=4)
    axes.set_xticks(range(len(views) + 1), [v.replace(" ", "\n") for v in (*views, "mean")], size=9)
    axes.set_yticks(range(len(methods)), methods)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.set_title("nDCG without labels", loc="left")
    figure.savefig(path, dpi=100)


def ndcg_curves(curves: Mapping[str, np.ndarray], views: Sequence[str], path: Path) -> None:
    """Draw arrays of (seed, view, round) as their mean and range over seeds."""
    figure, panels = _panels(views, "nDCG")
    for (title, runs), colour in zip(curves.items(), _COLOURS, strict=False):
        for axes, values in zip(panels, runs.swapaxes(0, 1), strict=True):
            rounds = np.arange(values.shape[1])
            axes.plot(rounds, values.mean(axis=0), color=colour, label=title)
            axes.fill_between(rounds, values.min(0), values.max(0), color=colour, alpha=0.15, lw=0)
    _save(figure, path)


def recall_curves(
    curves: Mapping[str, Sequence[Sequence[float]]], systems: Sequence[str], goal: float, path: Path
) -> None:
    """Draw the share of attacks found against the questions asked."""
    figure, panels = _panels(systems, "share of attack processes found")
    for place, (title, runs) in enumerate(curves.items()):
        style = {"color": _COLOURS[place], "linewidth": 1.2 if place else 2.4, "zorder": 9 - place}
        for axes, values in zip(panels, runs, strict=True):
            axes.step(range(len(values)), values, where="post", label=title, **style)
    for axes in panels:
        axes.axhline(goal, color="black", linewidth=0.6, linestyle=":")
    _save(figure, path)


def _panels(titles: Sequence[str], measure: str) -> tuple[Figure, list[Axes]]:
    n_rows = len(titles) // 3
    figure = Figure((9, 0.8 + 1.9 * n_rows), layout="constrained")
    panels = list(figure.subplots(n_rows, 3, sharey=True).flat)
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(title, loc="left", size=10)
        axes.set_ylim(0, 1.03)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("questions", size=10)
    figure.supylabel(measure, size=10)
    return figure, panels


def _save(figure: Figure, path: Path) -> None:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=len(labels), frameon=False)
    figure.savefig(path, dpi=100)
