"""The report's figures, each drawn from one analysis's arrays."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from keras_lss.interpret.circuits.fourier import GROUPS, Spectrum
from keras_lss.interpret.circuits.heads import FACTORS, VARIED
from keras_lss.interpret.drift import Drift
from keras_lss.interpret.filling import FirstFill

SLOTS = ("first", "second", "third")


def _panels(
    rows: int, columns: int, width: float = 3.4, heads: int = 0
) -> tuple[Figure, np.ndarray]:
    figure = Figure(
        (width * columns, max(2.9 * rows, 1 + heads / 4)), dpi=110, layout="constrained"
    )
    return figure, figure.subplots(rows, columns, squeeze=False)


def _grid(
    axes: Axes, title: str, data: np.ndarray, rows: Sequence[str], columns: Sequence[str]
) -> None:
    top = max(1.0, data.max())
    axes.imshow(data, cmap="Blues", vmin=0, vmax=top, aspect="auto")
    for (row, column), value in np.ndenumerate(data):
        colour = "white" if value > 0.6 * top else "black"
        axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour)
    axes.set_title(title, fontsize=10)
    axes.set_xticks(range(len(columns)), columns)
    axes.set_yticks(range(len(rows)), rows)


def _heads(count: int) -> list[str]:
    return [f"head {head}" for head in range(count)]


def slots(variance: np.ndarray, ablation: np.ndarray) -> Figure:
    figure, ((*varied, off),) = _panels(1, 3, heads=len(variance))
    heads, slots = _heads(len(variance)), variance.shape[1]
    for index, axes in enumerate(varied):
        _grid(
            axes,
            f"Relative variance: {VARIED[index]} varied",
            variance[..., index],
            heads,
            SLOTS[:slots],
        )
        axes.set_xlabel("operand")
    rows = ["all on", *(f"{head} off" for head in heads)]
    _grid(off, "Accuracy", ablation, rows, ("one", "two", "three")[:slots])
    off.set_xlabel("operands of the node")
    return figure


def factors(amplification: np.ndarray) -> Figure:
    figure, ((axes,),) = _panels(1, 1, 4.2, heads=len(amplification))
    _grid(
        axes, "Norm amplification (chance is 1)", amplification, _heads(len(amplification)), FACTORS
    )
    return figure


def fourier(spectra: Mapping[str, Spectrum]) -> Figure:
    figure, panels = _panels(2, len(spectra), 3.9)
    for (operator, spectrum), shares, lines in zip(spectra.items(), *panels, strict=True):
        stages = ["attn", *(f"MLP {index}" for index in range(1, len(spectrum.groups)))]
        bottoms = spectrum.groups.cumsum(axis=1) - spectrum.groups
        for index, colour in enumerate(("#8fb8de", "#e69f00", "#1c8442", "#d5d9e0")):
            column, label = spectrum.groups[:, index], GROUPS[index]
            shares.bar(stages, column, bottom=bottoms[:, index], color=colour, label=label)
        over = "discrete logarithms" if operator == "MUL" else "values"
        shares.set_title(f"a {operator} b {operator} c, over {over}", fontsize=10)

        extent = (0.5, spectrum.result.shape[1] + 0.5, len(stages) - 0.5, -0.5)
        top = max(0.05, spectrum.result.max())
        image = lines.imshow(
            spectrum.result, "Greens", vmin=0, vmax=top, aspect="auto", extent=extent
        )
        lines.set_yticks(range(len(stages)), stages)
        lines.set_xlabel("frequency of the result")
        lines.xaxis.set_major_locator(MaxNLocator(integer=True))
        figure.colorbar(image)
    panels[0, 0].set_ylabel("share of variance")
    figure.legend(
        *panels[0, 0].get_legend_handles_labels(),
        loc="outside upper center",
        ncols=2 if len(spectra) == 1 else 4,
    )
    return figure


def first_fill(fills: FirstFill, trained_depth: int) -> Figure:
    figure, ((axes,),) = _panels(1, 1, 5)
    filled = np.transpose(fills)[~np.isnan(fills.iteration)]
    points, counts = np.unique(filled, axis=0, return_counts=True)
    axes.axvspan(-0.5, trained_depth + 0.5, color="#e8ebf0", label="training range")
    axes.scatter(*points.T, s=6 + 3 * np.sqrt(counts), label="nodes (larger: more)")
    axes.set(xlabel="depth", ylabel="iteration of first fill")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(loc="lower right")
    return figure


def drift(drifts: Mapping[str, Drift]) -> Figure:
    figure, (panels,) = _panels(1, 2, 4.4)
    titles = ("relative distance of the state", "share of nodes right")
    for index, (axes, title) in enumerate(zip(panels, titles, strict=True)):
        for (label, tracks), style in zip(drifts.items(), ("-", "--"), strict=False):
            if len(tracks[index]):
                axes.plot(tracks[index].mean(axis=0), style, label=label)
        axes.set(xlabel="iterations past the stop", ylabel=title)
    panels[1].set_ylim(-0.03, 1.03)
    if panels[0].lines:
        panels[0].legend()
    return figure
