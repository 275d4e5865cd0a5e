"""Solve in time that follows the work, for a model whose attention sees names alone.

The attention runs once for a circuit. After the first iteration, a node is computed again only
if a node that it attends to has just changed: any other would give the value it has. So the
values and the iteration counts are those of the plain loop.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_lss.core.task import Ending
from keras_lss.runtime import progress
from keras_lss.tasks.circuits.circuit import ABSENT, MAX_OPERANDS, Circuit
from keras_lss.tasks.circuits.network import Network, batches

_VALUES_AT_A_TIME = 2**22  # Nodes times runs.
_VALUES_A_BATCH = 2**14


def solve_incrementally(model: Any, circuits: list[Circuit], caps: list[int]) -> list[Ending]:
    """The circuits run as one, whose parts do not touch."""
    literals = np.concatenate([circuit.literals for circuit in circuits])
    return _Wired(Network.of(model), circuits).run(literals[:, None], caps)


def solve_for_each(
    network: Network, circuit: Circuit, leaves: np.ndarray, cap: int
) -> Iterator[Ending]:
    """A run for each row of `leaves`, which takes the place of the circuit's first literals."""
    wired = _Wired(network, [circuit])
    for rows in batches(leaves, max(1, _VALUES_AT_A_TIME // len(circuit))):
        literals = circuit.literals.astype(np.int16)[:, None].repeat(len(rows), axis=1)
        literals[: rows.shape[1]] = rows.T
        yield from wired.run(literals, [cap])


class _Wired:
    """Circuits end to end, with the node on which the learned attention lands for each slot."""

    def __init__(self, network: Network, circuits: list[Circuit]) -> None:
        self.network = network
        self.operators = np.concatenate([circuit.operators for circuit in circuits])
        self.sizes = np.array([len(circuit) for circuit in circuits])
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.owner = np.repeat(np.arange(len(circuits)), self.sizes)

        # Equation i has the name i, so circuits of one size share their names, and one lookup.
        asked = np.concatenate([circuit.operands for circuit in circuits])
        found, nodes = np.empty_like(asked), len(asked)
        for size in np.unique(self.sizes).tolist():
            rows = (self.starts[self.sizes == size, None] + np.arange(size)).ravel()
            found[rows] = network.lookup(size).find(asked[rows])
        self.sources = np.where(found == ABSENT, nodes, found + self.starts[self.owner, None])

        self._readers = np.argsort(self.sources.ravel()) // MAX_OPERANDS
        self._counts = np.bincount(self.sources.ravel(), minlength=nodes)
        self._ends = np.cumsum(self._counts)

    def readers(self, nodes: np.ndarray) -> np.ndarray:
        """The nodes that attend to any of these."""
        counts = self._counts[nodes]
        shifts = (self._ends[nodes] - counts.cumsum()).repeat(counts)
        return np.unique(self._readers[shifts + np.arange(len(shifts))])

    def step(self, nodes: np.ndarray, literals: np.ndarray, values: np.ndarray) -> np.ndarray:
        """[nodes, runs]: what the network makes of these nodes' equations and the values found."""
        parts = batches(nodes, max(1, _VALUES_A_BATCH // values.shape[1]))
        return np.concatenate(
            [
                self.network.values(
                    literals[part], self.operators[part], values[self.sources[part]]
                )
                for part in parts
            ]
        )

    def run(self, literals: np.ndarray, caps: list[int]) -> list[Ending]:
        """`literals` is [nodes, runs]. Gives an ending for each circuit and run."""
        empty, (nodes, runs) = self.network.empty, literals.shape
        values = np.full((nodes + 1, runs), empty, np.int16)
        values[-1] = ABSENT  # What an absent slot finds.
        changed_at = np.zeros((nodes, runs), np.int32)
        node_caps, worth = np.array(caps)[self.owner], 1 / self.sizes[self.owner]

        stale, iteration = np.arange(nodes), 1
        while len(stale):
            old, new = values[stale], self.step(stale, literals, values)
            values[stale], changed = new, new != old
            changed_at[stale] = np.where(changed, iteration, changed_at[stale])
            progress.advance(worth[stale] @ (changed & (old == empty)).sum(axis=1))
            stale, iteration = self.readers(stale[changed.any(axis=1)]), iteration + 1
            stale = stale[node_caps[stale] >= iteration]

        return [
            Ending(values[start : start + size, run], min(last + 1, cap), last < cap)
            for start, size, cap in zip(self.starts, self.sizes, caps, strict=True)
            for run, last in enumerate(changed_at[start : start + size].max(axis=0).tolist())
        ]
