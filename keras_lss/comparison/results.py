"""What a comparison found for one run."""

from dataclasses import dataclass

import numpy as np

from keras_lss.comparison.plan import Entry
from keras_lss.evaluation.rows import Row

# Any architecture here can compute a node from leaves, so one that cannot has not learned to.
LEARNED = 0.99


@dataclass(frozen=True)
class Result:
    entry: Entry
    parameters: int
    flops: float
    seconds: float
    rows: list[Row]

    def solved(self, nodes: int) -> float:
        return float(np.mean([row["solved"] for row in self.rows if row["nodes"] == nodes]))

    def right_at_depth(self, nodes: int, depth: int) -> float | None:
        """The share of the nodes at `depth` that are right, in circuits of this size."""
        deep = [row for row in self.rows if row["nodes"] == nodes and row["depth"] >= depth]
        count = sum(row["nodes_by_depth"][depth] for row in deep)
        return sum(row["right_by_depth"][depth] for row in deep) / count if count else None

    @property
    def undertrained(self) -> bool:
        smallest = min(row["nodes"] for row in self.rows)
        right = self.right_at_depth(smallest, 1)
        return smallest <= self.entry.recipe.task.nodes and right is not None and right < LEARNED


def by_method(results: list[Result]) -> dict[str, list[Result]]:
    methods: dict[str, list[Result]] = {}
    for result in results:
        methods.setdefault(result.entry.method, []).append(result)
    return methods
