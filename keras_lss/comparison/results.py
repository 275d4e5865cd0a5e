"""What a comparison found for one run."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from keras_lss.comparison.plan import Entry
from keras_lss.scoring.rows import Row

# Any architecture here can compute a node from leaves, so one that cannot has not learned to.
LEARNED = 0.99


@dataclass(frozen=True)
class Result:
    entry: Entry = field(repr=False)
    parameters: int
    flops: float
    seconds: float
    rows: list[Row] = field(repr=False)  # One for each circuit, with the columns of `eval --csv`.

    @property
    def method(self) -> str:
        return self.entry.method

    @property
    def seed(self) -> int:
        return self.entry.recipe.seed

    @property
    def sizes(self) -> list[int]:
        return sorted({row["nodes"] for row in self.rows})

    def at(self, nodes: int) -> list[Row]:
        return [row for row in self.rows if row["nodes"] == nodes]

    def solved(self, nodes: int, iterations: float = np.inf) -> float:
        """The share solved within `iterations`. It is 0 for a size that was not scored."""
        solved = [row["solved"] and row["iterations"] <= iterations for row in self.at(nodes)]
        return sum(solved) / max(len(solved), 1)

    def right_at_depth(self, nodes: int, depth: int) -> float | None:
        """The share of the nodes at `depth` that are right, in circuits of this size."""
        deep = [row for row in self.at(nodes) if row["depth"] >= depth]
        count = sum(row["nodes_by_depth"][depth] for row in deep)
        return sum(row["right_by_depth"][depth] for row in deep) / count if count else None

    @property
    def undertrained(self) -> bool:
        smallest = self.sizes[0]
        right = self.right_at_depth(smallest, 1)
        return smallest <= self.entry.recipe.task.nodes and right is not None and right < LEARNED


def by_method(results: Sequence[Result]) -> dict[str, list[Result]]:
    methods: dict[str, list[Result]] = {}
    for result in results:
        methods.setdefault(result.method, []).append(result)
    return methods


def sizes_of(results: Sequence[Result]) -> list[int]:
    return sorted({nodes for result in results for nodes in result.sizes})
