"""What the study adds to a comparison: the table of reach and repair, and three figures."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from keras_lss.comparison.curves import draw, label_lines, size_axes
from keras_lss.comparison.published import METHODS
from keras_lss.comparison.report import curves_of
from keras_lss.comparison.results import Result, by_method, sizes_of
from keras_lss.comparison.study import SHARPENED, Study
from keras_lss.comparison.table import label, spread, table

Inside = Mapping[str, Mapping[str, Any]]  # What `measuring` found, by the run's name.

REACHED = 0.9
_FAULTS = {"one_node": "One wrong node", "10_percent": "10% wrong", "random_start": "Random start"}


def reach(runs: Sequence[Result]) -> str:
    """The largest size up to which the mean over seeds is at least REACHED."""
    sizes = sizes_of(runs)
    held = list(takewhile(lambda n: np.mean([r.solved(n) for r in runs]) >= REACHED, sizes))
    return f"{'≥ ' * (held == sizes)}{held[-1]:,}" if held else f"< {sizes[0]:,}"


def reach_table(
    results: list[Result], sharpened: list[Result], inside: Inside, study: Study
) -> str:
    def row(runs: list[Result]) -> list[str]:
        found = [inside[run.entry.name]["recovered"] for run in runs if run.entry.name in inside]
        repairs = [spread([each[fault] for each in found]) if found else "" for fault in _FAULTS]
        again = by_method(sharpened).get(runs[0].method)
        each = f" ({', '.join(reach([run]) for run in runs)})" if runs[1:] else ""
        return [label(runs), reach(runs) + each, reach(again) if again else "", *repairs]

    lines = [
        f"Reach is the largest N solved {REACHED:.0%} of the time; sharpened, of the first seed at "
        f"sharpness {SHARPENED:g}. Repair is the % of circuits of {study.fault_nodes} nodes solved "
        "after each fault. A sweep ends at the first size with none solved, and larger sizes "
        "count as 0.",
        "",
        *table(
            ["Method", "Reach", "Sharpened", *_FAULTS.values()],
            map(row, by_method(results).values()),
        ),
    ]
    return "\n".join(lines) + "\n"


def sharpening(results: list[Result], sharpened: list[Result]) -> Figure:
    names = {run.entry.name for run in sharpened}
    plain = [run for run in results if run.entry.name in names]
    figure, panels = _panels(2, 6.5)
    sizes, trained = sizes_of([*plain, *sharpened]), plain[0].entry.recipe.task.nodes
    titles = "As trained: sharpness 1", f"The same weights, at sharpness {SHARPENED:g}"
    for axes, title, runs in zip(panels, titles, (plain, sharpened), strict=True):
        size_axes(axes, sizes, trained, title)
        curves = curves_of(runs)
        for curve in curves:
            draw(axes, curve)
        label_lines(axes, curves)
    panels[0].set_ylabel(f"circuits solved by seed {plain[0].seed}, %")
    return figure


def against_iterations(results: list[Result]) -> Figure:
    """A circuit counts at k if the model has stopped by then, with every node right."""
    shown = [f"ladder-{rung}" for rung in ("continuous", "self_scheduled", "ds_ec")]
    methods = {name: runs for name, runs in by_method(results).items() if name in shown}
    figure, panels = _panels(len(methods), 4.2)
    for axes, (method, runs) in zip(panels, methods.items(), strict=False):
        sizes = [n for n in sizes_of(runs) if n.bit_count() == 1 and n <= 256]
        allowed = np.arange(1, 26)
        for nodes, shade in zip(sizes, np.linspace(0.8, 0, len(sizes)), strict=True):
            solved = 100 * np.array(
                [np.mean([r.solved(nodes, int(k)) for r in runs]) for k in allowed]
            )
            colour, level = colormaps["viridis"](shade), solved[-1] * (0.1 + shade)
            axes.plot(allowed, solved, color=colour, label=f"N = {nodes}")
            place = np.interp(level, solved + 1e-6 * allowed, allowed), level
            box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            axes.text(*place, f"N = {nodes}", color=colour, fontsize=8, ha="center", bbox=box)
        axes.set(title=METHODS[method.removeprefix("ladder-")].title, xlabel="iterations allowed")
    panels[0].set_ylabel("circuits solved, %: mean over seeds")
    return figure


def first_fills(runs: list[Result], inside: Inside) -> Figure:
    figure, panels = _panels(len(runs), 4)
    for axes, run in zip(panels, runs, strict=False):
        found, colour = inside[run.entry.name], METHODS["self_scheduled"].colour
        depths, iterations, nodes = np.array(found["first_fill"])
        axes.axvspan(-0.5, run.entry.recipe.task.max_depth + 0.5, color="#eceef2", lw=0)
        axes.scatter(depths, iterations, s=6 + 4 * np.sqrt(nodes), color=colour, lw=0)
        notes = [
            f"{found['never_filled']:,} of {nodes.sum() + found['never_filled']:,} nodes never fill"
        ]
        if line := found["line"]:
            axes.axline((0, line["intercept"]), slope=line["slope"], color="#1c2330", lw=0.8)
            notes.insert(0, f"slope {line['slope']:.2f}, R² = {line['r_squared']:.3f}")
        axes.text(0.04, 0.96, "\n".join(notes), transform=axes.transAxes, va="top", fontsize=9)
        axes.set(
            title=f"Self-Scheduled LSS, seed {run.seed}", xlabel="depth (trained depths shaded)"
        )
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True))
    panels[0].set_ylabel("iteration at which a node first fills")
    return figure


def _panels(count: int, width: float) -> tuple[Figure, np.ndarray]:
    figure = Figure((width * max(count, 1), 4), dpi=110, layout="constrained")
    (panels,) = figure.subplots(1, max(count, 1), sharey=True, squeeze=False)
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels
