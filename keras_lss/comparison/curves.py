"""Draw curves of the share solved, each labelled on its line."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke

SHADE = "#eceef2"  # Behind what a model trained on.

_LINE_HEIGHT = 6  # In per cent.
_LABEL_WIDTH = 4  # As a ratio of sizes.
_LEADER: dict[str, Any] = {"lw": 0.6, "marker": "o", "ms": 5, "mfc": "white", "markevery": [1]}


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
    """On a logarithmic axis, which is shaded up to `trained`."""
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
    _label_lines(axes, curves)


def draw(axes: Axes, curve: Curve, marker: str = "o") -> None:
    """The mean, and a band from the lowest seed to the highest."""
    axes.plot(curve.points, curve.mean, color=curve.colour, marker=marker, ms=3, label=curve.title)
    low, high = curve.solved.min(axis=0), curve.solved.max(axis=0)
    axes.fill_between(curve.points, low, high, color=curve.colour, alpha=0.15, lw=0)


def _label_lines(axes: Axes, curves: Sequence[Curve]) -> None:
    """A line that falls is labelled on its slope. The others are labelled at their ends."""
    falling = [curve for curve in curves if curve.mean[0] > 90 and curve.mean[-1] <= 25]
    for bunch in _bunches(falling):
        levels = np.linspace(30, 84, max(len(bunch), 7))
        for curve, level in zip(reversed(bunch), levels, strict=False):
            left = min(_crossing(each, level) for each in bunch) / 1.12
            axes.plot([left, _crossing(curve, level)], [level] * 2, color=curve.colour, **_LEADER)
            _write(axes, curve, (left / 1.02, level), "right")

    height = np.inf
    others = (curve for curve in curves if id(curve) not in map(id, falling))
    for curve in sorted(others, key=lambda curve: -curve.mean[-1]):
        height = min(curve.mean[-1], height - _LINE_HEIGHT)
        _write(axes, curve, (curve.points[-1] * 1.08, height), "left")


def _bunches(curves: list[Curve]) -> list[list[Curve]]:
    """From left to right, the lines that fall too near each other for a label to fit between."""
    bunches: list[list[Curve]] = []
    for curve in sorted(curves, key=_crossing):
        if not bunches or _crossing(curve) > _LABEL_WIDTH * _crossing(bunches[-1][-1]):
            bunches.append([])
        bunches[-1].append(curve)
    return bunches


def _crossing(curve: Curve, level: float = 50) -> float:
    """The size at which the mean first falls to `level`."""
    after = int(np.argmax(curve.mean <= level))
    pair = [after, after - 1]
    return float(np.exp(np.interp(level, curve.mean[pair], np.log(curve.points)[pair])))


def _write(axes: Axes, curve: Curve, place: tuple[float, float], align: str) -> None:
    axes.text(
        *place,
        curve.title,
        color=curve.colour,
        fontsize=8.5,
        fontweight="bold",
        ha=align,
        va="center",
        parse_math=False,
        path_effects=[withStroke(linewidth=4, foreground="white")],
    )
