"""The symbols that a model makes up: a colour for each, and a picture of a sequence's."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from keras_lss.tasks.base import ABSENT

if TYPE_CHECKING:
    from keras_lss.interpret.tracing import Trace

# From three components to two hues, and lightness.
_TO_RGB = np.array([[0.34, 0.06, -0.34], [0.2, -0.26, 0.2], [0.2, 0.24, 0.2]])
_MOST_LABELS = 80


def palette(state: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct symbols in `state` [..., channels], each position's number, and their colours.

    A colour is made of a symbol's first three principal components, so like symbols look alike.
    """
    symbols, numbers = np.unique(state.reshape(-1, state.shape[-1]), axis=0, return_inverse=True)
    centred = np.pad(symbols - symbols.mean(axis=0), [(0, 0), (0, 3)])
    components = centred @ np.linalg.eigh(centred.T @ centred)[1][:, :-4:-1]
    colours = 0.56 + np.tanh(components / (components.std(axis=0) + 1e-6)) @ _TO_RGB
    return symbols, numbers.reshape(state.shape[:-1]), (255 * colours.clip(0, 1)).astype(np.uint8)


def symbol_figure(trace: "Trace", state: np.ndarray) -> Figure:
    """Position against iteration, with the input above and the model's answer below."""
    (symbols, numbers, colours), length = palette(state), state.shape[1]
    height = np.clip(8 * len(state) / length, 2, 5)
    figure = Figure((9, height + 1.8), dpi=130, layout="constrained")
    above, middle, below = figure.subplots(3, sharex=True, height_ratios=[0.25, height, 0.25])
    middle.imshow(colours[numbers], aspect="auto", interpolation="nearest")
    middle.set_ylabel("iteration")
    middle.locator_params(integer=True)
    for fault in trace.faults:
        middle.plot(fault.node, fault.iteration, "X", color="black", markeredgecolor="white", ms=10)
    _strip(above, "input", np.pad(trace.x, (0, length - len(trace.x)), constant_values=ABSENT))
    _strip(below, "answer", trace.values[-1])
    below.set_xlabel("position")
    ending = "converges" if trace.converged else "does not converge"
    above.set_title(f"The model uses {len(symbols):,} symbols, a colour for each, and {ending}")
    return figure


def _strip(axes: Axes, label: str, values: np.ndarray) -> None:
    labelled, shown = len(values) <= _MOST_LABELS, np.ma.masked_equal(values[None], ABSENT)
    darkest = max(values.max(), 1) * (2 if labelled else 1)
    axes.imshow(
        shown, "Greys", aspect="auto", vmin=-0.1 * darkest, vmax=darkest, interpolation="nearest"
    )
    axes.set_yticks([0], [label])
    axes.tick_params(left=False, bottom=label == "answer")
    for position in np.flatnonzero(labelled & (values != ABSENT)).tolist():
        axes.text(position, 0, values[position], ha="center", va="center_baseline", fontsize=8)
