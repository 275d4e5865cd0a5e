"""The paper's main figure: circuits solved against their size."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from keras_lss.comparison.published import published
from keras_lss.comparison.results import Result, by_method
from keras_lss.recipe.settings import Task

# Hollow, and each smaller than the last, so that methods with equal scores all show.
_MARKERS = (("o", 13), ("s", 8.5), ("D", 5), ("^", 9), ("v", 7), ("P", 7), ("X", 7), ("*", 7))


def solved_against_size(results: list[Result], sizes: Sequence[int]) -> Figure:
    figure = Figure((9, 4.4), dpi=110, layout="constrained")
    axes, sizes = figure.subplots(), sorted(sizes)
    trained = max(result.entry.recipe.task.nodes for result in results)
    left, right = min(sizes[0], trained) / 1.25, max(sizes[-1], trained) * 1.1
    axes.axvspan(left, trained, color="#e8ebf0", label="training range")

    theirs_drawn = False
    for (method, runs), (marker, size) in zip(by_method(results).items(), cycle(_MARKERS)):
        solved = 100 * np.array([[run.solved(nodes) for nodes in sizes] for run in runs])
        notes = [f"{len(runs)} seed{'s' * (len(runs) > 1)}"]
        notes += ["undertrained"] * any(run.undertrained for run in runs)
        label = f"{method} ({', '.join(notes)})"
        (line,) = axes.plot(sizes, solved.mean(0), marker=marker, ms=size, mfc="none", label=label)
        colour = line.get_color()
        axes.fill_between(sizes, solved.min(0), solved.max(0), color=colour, alpha=0.15, lw=0)
        if runs[0].entry.recipe.task == Task() and (theirs := published(method)):
            axes.plot(list(theirs), list(theirs.values()), "--", color=colour, lw=1)
            theirs_drawn = True
    axes.fill_between([], [], color="grey", alpha=0.3, lw=0, label="lowest to highest seed")
    if theirs_drawn:
        label = "the authors' mean of 5 seeds\n(their models, ADD only)"
        axes.plot([], [], "--", color="grey", lw=1, label=label)

    axes.set_xscale("log")
    axes.minorticks_off()
    axes.set_xticks(sizes, [str(nodes) for nodes in sizes])
    axes.set(xlim=(left, right), ylim=(-4, 104), xlabel="nodes, N", ylabel="circuits solved, %")
    figure.legend(loc="outside right upper", frameon=False, labelspacing=0.8)
    return figure
