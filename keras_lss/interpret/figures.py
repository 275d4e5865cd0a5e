"""What the sections of a report are made of."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure


class Section(NamedTuple):
    claims: list[str]
    figure: Figure | None
    data: dict[str, Any]


Analysis = tuple[str, str, Callable[[], Section]]  # Its files' stem, its title, and itself.


def panels(
    rows: int, columns: int, width: float = 3.4, heads: int = 0
) -> tuple[Figure, np.ndarray]:
    figure = Figure(
        (width * columns, max(2.9 * rows, 1 + heads / 4)), dpi=110, layout="constrained"
    )
    return figure, figure.subplots(rows, columns, squeeze=False)


def heat_map(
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
