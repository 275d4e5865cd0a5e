"""Draw curves of the share solved."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

SHADE = "#eceef2"  # Behind what a model trained on.


class Curve(NamedTuple):
    title: str
    colour: str
    points: Sequence[Any]
    solved: np.ndarray  # [seeds, points], in per cent.

    @property
    def mean(self) -> np.ndarray:
        return self.solved.mean(axis=0)


def labelled_curves(
    axes: Axes,
    curves: Sequence[Curve],
    trained: int,
    label: str,
    title: str,
    ticks: Sequence[int] = (),
) -> None:
    """On a logarithmic axis, which is shaded up to `trained`, with a legend below."""
    ticks = ticks or sorted({point for curve in curves for point in curve.points})
    left, right = min(*ticks, trained) / 1.15, max(*ticks, trained) * 1.15
    axes.axvspan(left, trained, color=SHADE, lw=0)
    axes.text(left * 1.02, 103, "trained", fontsize=8, color="#5a6270", va="bottom")
    axes.set_xscale("log")
    axes.minorticks_off()
    if len(ticks) >= 8:
        ticks = [n for n in ticks if n.bit_count() == 1] or ticks
    axes.set_xticks(ticks, [f"{n:,}" for n in ticks])
    axes.set(xlim=(left, right), ylim=(-4, 109), xlabel=label, title=title)
    for curve in curves:
        draw(axes, curve)
    below: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.12), "ncols": 2}
    legend = axes.legend(axes.lines, [curve.title for curve in curves], frameon=False, **below)
    for text in legend.get_texts():
        text.set_parse_math(False)


def draw(axes: Axes, curve: Curve, marker: str = "o") -> None:
    """The mean, and a band from the lowest seed to the highest."""
    axes.plot(curve.points, curve.mean, color=curve.colour, marker=marker, ms=3, label=curve.title)
    low, high = curve.solved.min(axis=0), curve.solved.max(axis=0)
    axes.fill_between(curve.points, low, high, color=curve.colour, alpha=0.15, lw=0)
