"""A comparison's figures."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import compress, cycle
from typing import Any, NamedTuple

import numpy as np
from matplotlib import color_sequences, colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator

from keras_lss.comparison.results import (
    PUBLISHED_SIZES,
    Result,
    by_method,
    files_of,
    paper_method,
    published_for,
    sets_of,
    sizes_of,
)

_SOLVED = "solved, %: the mean, and lowest to highest seed"
_MOST_PANELS = 4
_SHADE = "#eceef2"  # Behind what a model trained on.


class Curve(NamedTuple):
    title: str
    colour: str
    points: Sequence[Any]
    solved: np.ndarray  # [seeds, points], in per cent.

    @property
    def mean(self) -> np.ndarray:
        return self.solved.mean(axis=0)


def against_size(results: Sequence[Result]) -> Figure:
    """Beside it stand the authors' curves. A model of tokens is drawn by their score too."""
    sizes, files, theirs = sizes_of(results), files_of(results), published_for(results)
    widths = [width for width, shown in ((8, sizes), (6, files), (6, sizes and theirs)) if shown]
    figure, panels = _panels(widths, _SOLVED, height=5)
    if sizes:
        trained, title = max(result.entry.trained_size for result in results), "Ours" * bool(theirs)
        curves = _swept(results)
        if all(result.has_factors for result in results):
            for curve in curves:
                panels[0].plot(curve.points, curve.mean, color=curve.colour, ls=":", lw=1)
            curves, title = (
                _swept(results, "all_factors"),
                "Ours: all factors right (dotted: values)",
            )
        _labelled_curves(panels[0], curves, trained, "size, N", title)
    if files:
        _bars(panels[int(bool(sizes))], _curves(results, files, Result.solved))
    if sizes and theirs:
        curves = [Curve(m.title, m.colour, PUBLISHED_SIZES, np.array([m.means])) for m in theirs]
        _labelled_curves(panels[-1], curves, 32, "size, N", "The authors, on ADD: mean of 5 seeds")
    return figure


def sweeps(titled: Mapping[str, Sequence[Result]], trained: int, label: str) -> Figure:
    """A panel of curves for each title, against a size or a depth."""
    figure, panels = _panels([min(7, 25 / len(titled))] * len(titled), _SOLVED, height=5)
    for axes, (title, results) in zip(panels, titled.items(), strict=True):
        _labelled_curves(axes, _swept(results), trained, label, title)
    return figure


def against_iterations(results: Sequence[Result]) -> Figure:
    """An example counts at k if the model has stopped by then, with the right answer.

    There is a panel for each of a few test sets, from the first to the last.
    """
    tests = sets_of(results)
    tests = [tests[i] for i in np.unique(np.linspace(0, len(tests) - 1, _MOST_PANELS, dtype=int))]
    figure, panels = _panels([max(4, 7 / len(tests))] * len(tests), _SOLVED, height=5)
    longest = max((r["iterations"] for run in results for r in run.rows if r["solved"]), default=1)
    allowed = np.unique(np.geomspace(1, 1.5 * longest + 1, 64).astype(int)).tolist()
    for axes, test in zip(panels, tests, strict=True):
        for curve in _curves(results, allowed, lambda run, k, test=test: run.solved(test, k)):  # type: ignore[misc]
            _draw(axes, curve, marker="")
        axes.set(xscale="log", xlabel="iterations allowed")
        axes.set_title(test if isinstance(test, str) else f"N = {test:,}", parse_math=False)
        axes.minorticks_off()
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter("{x:,.0f}")
    _legend(panels[0], min(len(tests), 3))
    return figure


def sizes_against_iterations(results: Sequence[Result]) -> Figure:
    """The paper's form of that figure: a panel for each method, and a curve for each size."""
    figure, panels = _panels([4.2] * len(by_method(results)), "solved, %: the mean over seeds")
    allowed = range(1, 26)
    for axes, runs in zip(panels, by_method(results).values(), strict=True):
        sizes = [n for n in sizes_of(runs) if n.bit_count() == 1 and n <= 256]
        for nodes, shade in zip(sizes, np.linspace(0.8, 0, len(sizes)), strict=True):
            solved = [100 * np.mean([run.solved(nodes, k) for run in runs]) for k in allowed]
            axes.plot(allowed, solved, color=colormaps["viridis"](shade), label=f"N = {nodes}")
        axes.set(title=_title(runs[0].method), xlabel="iterations allowed")
        axes.legend(frameon=False, fontsize=8)
    return figure


def first_fills(runs: list[Result], trained_depth: int) -> Figure:
    figure, panels = _panels([4] * len(runs), "iteration at which a node first fills")
    for axes, run in zip(panels, runs, strict=True):
        depths, iterations, nodes = np.array(run.facts["first_fill"])
        axes.axvspan(-0.5, trained_depth + 0.5, color=_SHADE, lw=0)
        axes.scatter(depths, iterations, s=6 + 4 * np.sqrt(nodes), lw=0)
        never = run.facts["never_filled"]
        notes = [f"{never:,} of {nodes.sum() + never:,.0f} nodes never fill"]
        if line := run.facts["line"]:
            axes.axline((0, line["intercept"]), slope=line["slope"], color="#1c2330", lw=0.8)
            notes.insert(0, f"slope {line['slope']:.2f}, R² = {line['r_squared']:.3f}")
        axes.text(0.04, 0.96, "\n".join(notes), transform=axes.transAxes, va="top", fontsize=9)
        title = f"{_title(run.method)}, seed {run.seed}"
        axes.set(title=title, xlabel="depth (trained depths shaded)")
        axes.locator_params(integer=True)
    return figure


def _title(method: str) -> str:
    """A study's rungs take the paper's names for their methods."""
    theirs = paper_method(method) if method.startswith(("ladder-", "tokens-")) else None
    return theirs.title if theirs else method


def _curves(
    results: Sequence[Result], points: Sequence[Any], solved: Callable[[Result, Any], float]
) -> list[Curve]:
    """One for each method, in the colour that it has in every figure."""
    curves: list[Curve] = []
    spare_colours = cycle(map(to_hex, color_sequences["tab10"]))
    for method, runs in by_method(results).items():
        theirs, taken = paper_method(method), [curve.colour for curve in curves]
        colour = theirs.colour if theirs and theirs.colour not in taken else next(spare_colours)
        title = _title(method) + " (undertrained)" * any(run.undertrained for run in runs)
        shares = np.array([[solved(run, point) for point in points] for run in runs])
        curves.append(Curve(title, colour, points, 100 * shares))
    return curves


def _swept(results: Sequence[Result], by: str = "solved") -> list[Curve]:
    """Each curve ends where its method's sweep did."""
    sizes = sizes_of(results)
    curves = _curves(results, sizes, partial(Result.solved, by=by))
    scored = [np.isin(sizes, sizes_of(runs)) for runs in by_method(results).values()]
    return [
        curve._replace(points=[*compress(sizes, own)], solved=curve.solved[:, own])
        for curve, own in zip(curves, scored, strict=True)
    ]


def _labelled_curves(axes: Axes, curves: list[Curve], trained: int, label: str, title: str) -> None:
    """On a logarithmic axis, which is shaded up to `trained`, with a legend below."""
    ticks = sorted({point for curve in curves for point in curve.points})
    left, right = min(ticks[0], trained or np.inf) / 1.15, max(ticks[-1], trained) * 1.15
    if trained:
        axes.axvspan(left, trained, color=_SHADE, lw=0)
        axes.text(left * 1.02, 103, "trained", fontsize=8, color="#5a6270", va="bottom")
    axes.set_xscale("log")
    axes.minorticks_off()
    if len(ticks) >= 8:
        ticks = [n for n in ticks if n.bit_count() == 1] or ticks
    axes.set_xticks(ticks, [f"{n:,}" for n in ticks])
    axes.set(xlim=(left, right), ylim=(-4, 109), xlabel=label, title=title)
    lines = [_draw(axes, curve) for curve in curves]
    below: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.12), "ncols": 2}
    legend = axes.legend(lines, [curve.title for curve in curves], frameon=False, **below)
    for text in legend.get_texts():
        text.set_parse_math(False)


def _draw(axes: Axes, curve: Curve, marker: str = "o") -> Line2D:
    """The mean, and a band from the lowest seed to the highest."""
    points, colour = curve.points, curve.colour
    low, high = curve.solved.min(axis=0), curve.solved.max(axis=0)
    axes.fill_between(points, low, high, color=colour, alpha=0.15, lw=0)
    return axes.plot(points, curve.mean, color=colour, marker=marker, ms=3, label=curve.title)[0]


def _bars(axes: Axes, curves: list[Curve]) -> None:
    """A group for each file, and a dot for each seed."""
    files, width = curves[0].points, 0.8 / len(curves)
    for number, curve in enumerate(curves):
        places = np.arange(len(files)) - 0.4 + width * (number + 0.5)
        axes.bar(places, curve.mean, 0.9 * width, color=curve.colour, label=curve.title)
        axes.plot(places, curve.solved.T, "k.", ms=4)
    axes.set_xticks(range(len(files)), files, parse_math=False)
    axes.set_ylim(-4, 109)
    _legend(axes, 1)


def _legend(axes: Axes, columns: int) -> None:
    legend = axes.figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=columns, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def _panels(widths: Sequence[float], label: str, height: float = 4) -> tuple[Figure, np.ndarray]:
    figure = Figure((sum(widths), height), dpi=110, layout="constrained")
    (panels,) = figure.subplots(1, len(widths), sharey=True, squeeze=False, width_ratios=widths)
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel(label)
    return figure, panels
