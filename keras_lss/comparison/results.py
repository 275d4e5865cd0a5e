"""What a comparison found: for one run, and as a whole."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from keras_lss.comparison.plan import Entry
from keras_lss.runtime.escaping import spreadsheet_text
from keras_lss.runtime.files import replacing, write_text
from keras_lss.scoring.rows import COLUMNS, Row, row_writer

# Any architecture here can compute a node from leaves, so one that cannot has not learned to.
LEARNED = 0.99

# A test set is known by its size (in a sweep of depths, by its depth), or by its file's name.
TestSet = int | str


@dataclass(frozen=True)
class Result:
    entry: Entry = field(repr=False)
    parameters: int
    flops: float
    seconds: float
    sets: dict[TestSet, list[Row]] = field(repr=False)

    @property
    def method(self) -> str:
        return self.entry.method

    @property
    def seed(self) -> int:
        return self.entry.recipe.seed

    @property
    def rows(self) -> list[Row]:
        """One for each example, with the columns of `eval --csv`."""
        return [row for rows in self.sets.values() for row in rows]

    @property
    def sizes(self) -> list[int]:
        return sizes_of([self])

    def at(self, test: TestSet) -> list[Row]:
        return self.sets.get(test, [])

    def solved(self, test: TestSet, iterations: float = np.inf) -> float:
        """The share solved within `iterations`. It is 0 for a set that was not scored."""
        solved = [row["solved"] and row["iterations"] <= iterations for row in self.at(test)]
        return sum(solved) / max(len(solved), 1)

    def right_at_depth(self, test: TestSet, depth: int) -> float | None:
        """The share of the nodes at `depth` that are right, in the circuits of this set."""
        deep = [row for row in self.at(test) if row["depth"] >= depth]
        count = sum(row["nodes_by_depth"][depth] for row in deep)
        return sum(row["right_by_depth"][depth] for row in deep) / count if count else None

    @property
    def undertrained(self) -> bool:
        first, rows = next(iter(self.sets.items()))
        right = self.right_at_depth(first, 1)
        trained_size = max(row["nodes"] for row in rows) <= self.entry.recipe.task.size
        if not self.entry.recipe.task.task.has_depths:
            return trained_size and self.solved(first) < 0.5
        return trained_size and right is not None and right < LEARNED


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
        """The share solved, against size."""
        return self.figures["figure"]

    def write(self) -> "Comparison":
        columns = ["method", "seed", *COLUMNS, *(["file"] if files_of(self.results) else [])]
        with row_writer(self.out / "circuits.csv", columns) as write:
            for result in self.results:
                run = {"method": spreadsheet_text(result.method), "seed": result.seed}
                for test, rows in result.sets.items():
                    file = {"file": spreadsheet_text(test)} if isinstance(test, str) else {}
                    for row in rows:
                        write(run | row | file)
        for stem, figure in self.figures.items():
            with replacing(self.out / f"{stem}.png") as scratch:
                figure.savefig(scratch)
        write_text(self.out / "table.md", self.table)
        return self

    def _repr_markdown_(self) -> str:
        return self.table


def by_method(results: Sequence[Result]) -> dict[str, list[Result]]:
    methods: dict[str, list[Result]] = {}
    for result in results:
        methods.setdefault(result.method, []).append(result)
    return methods


def sets_of(results: Sequence[Result]) -> list[TestSet]:
    return [*sizes_of(results), *files_of(results)]


def files_of(results: Sequence[Result]) -> list[str]:
    return [*dict.fromkeys(test for r in results for test in r.sets if isinstance(test, str))]


def sizes_of(results: Sequence[Result]) -> list[int]:
    return sorted({test for result in results for test in result.sets if isinstance(test, int)})
