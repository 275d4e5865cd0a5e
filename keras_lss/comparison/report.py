"""What a comparison writes and returns: a table, the paper's main figure, and every circuit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path

import numpy as np
from matplotlib import color_sequences
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from keras_lss.circuits.circuit import Signature
from keras_lss.comparison.curves import Curve, draw, label_lines, size_axes
from keras_lss.comparison.published import SIZES, Method, published
from keras_lss.comparison.results import Result, by_method, sizes_of
from keras_lss.runtime.escaping import spreadsheet_text
from keras_lss.runtime.files import replacing, write_text
from keras_lss.scoring.rows import COLUMNS, row_writer

_AUTHORS_TRAINED_SIZE = 32


@dataclass(frozen=True)
class Comparison:
    """`figures` are by the stem of their file in `out`. `failures` says why each failed run did."""

    out: Path
    results: list[Result] = field(repr=False)
    failures: dict[str, str]
    table: str = field(repr=False)
    figures: dict[str, Figure] = field(repr=False)

    @property
    def figure(self) -> Figure:
        """Circuits solved against their size."""
        return self.figures["figure"]

    def write(self) -> None:
        with row_writer(self.out / "circuits.csv", ("method", "seed", *COLUMNS)) as write:
            for result in self.results:
                for row in result.rows:
                    write({"method": spreadsheet_text(result.method), "seed": result.seed, **row})
        for stem, figure in self.figures.items():
            with replacing(self.out / f"{stem}.png") as scratch:
                figure.savefig(scratch)
        write_text(self.out / "table.md", self.table)

    def _repr_markdown_(self) -> str:
        return self.table


def curves_of(results: Sequence[Result]) -> list[Curve]:
    """The ladder's rungs take the paper's names for their methods."""
    curves, spare_colours = [], cycle(map(to_hex, color_sequences["tab10"]))
    taken = set()
    for method, runs in by_method(results).items():
        theirs, sizes = published(method), sizes_of(runs)
        title = theirs.title if theirs and method.startswith("ladder-") else method
        title += " (undertrained)" * any(run.undertrained for run in runs)
        colour = theirs.colour if theirs and theirs.colour not in taken else next(spare_colours)
        taken.add(colour)
        solved = 100 * np.array([[run.solved(nodes) for nodes in sizes] for run in runs])
        curves.append(Curve(title, colour, sizes, solved))
    return curves


def solved_against_size(results: Sequence[Result]) -> Figure:
    """Beside it stand the authors' curves, for recipes with their methods' names and modulus."""
    comparable = (r for r in results if r.entry.recipe.task.signature == Signature())
    theirs = [m for m in dict.fromkeys(published(r.method) for r in comparable) if m and m.means]
    figure = Figure((13 if theirs else 8, 5), dpi=110, layout="constrained")
    widths = [3, 2] if theirs else [1]
    (panels,) = figure.subplots(1, len(widths), sharey=True, squeeze=False, width_ratios=widths)

    trained, curves = max(r.entry.recipe.task.nodes for r in results), curves_of(results)
    size_axes(
        panels[0], sizes_of(results), trained, "keras-lss: the mean, and lowest to highest seed"
    )
    panels[0].set_ylabel("circuits solved, %")
    for curve in curves:
        draw(panels[0], curve)
    label_lines(panels[0], curves)
    if theirs:
        _authors_panel(panels[1], theirs)
    return figure


def _authors_panel(axes: Axes, methods: list[Method]) -> None:
    title = "The authors, on ADD alone: mean of 5 seeds"
    size_axes(axes, SIZES, _AUTHORS_TRAINED_SIZE, title)
    curves = [Curve(m.title, m.colour, SIZES, np.array([m.means])) for m in methods]
    for curve in curves:
        draw(axes, curve)
    label_lines(axes, curves)
