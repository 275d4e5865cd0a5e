"""The lookup block's part in `core/following.py`.

Its attention sees names alone, so it runs once for a circuit. A node reads those it attends to.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_lss import following
from keras_lss.runtime import progress
from keras_lss.tasks.base import Ending
from keras_lss.tasks.circuits.circuit import ABSENT, MAX_OPERANDS, Circuit
from keras_lss.tasks.circuits.network import Network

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
    for rows in following.chunks(leaves, max(1, _VALUES_AT_A_TIME // len(circuit))):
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
        self._firsts = np.cumsum(self._counts) - self._counts

    def readers(self, nodes: np.ndarray) -> np.ndarray:
        """The nodes that attend to any of these."""
        return np.unique(self._readers[following.ranges(self._firsts[nodes], self._counts[nodes])])

    def step(self, nodes: np.ndarray, literals: np.ndarray, values: np.ndarray) -> np.ndarray:
        """[nodes, runs]: what the network makes of these nodes' equations and the values found."""
        parts = following.chunks(nodes, max(1, _VALUES_A_BATCH // values.shape[1]))
        cases = ((literals[at], self.operators[at], values[self.sources[at]]) for at in parts)
        return np.concatenate([self.network.values(*each) for each in cases])

    def run(self, literals: np.ndarray, caps: list[int]) -> list[Ending]:
        """`literals` is [nodes, runs]. Gives an ending for each circuit and run."""
        empty, (nodes, runs) = self.network.empty, literals.shape
        values = np.full((nodes + 1, runs), empty, np.int16)
        values[-1] = ABSENT  # What an absent slot finds.
        worth = 1 / self.sizes[self.owner]

        def step(stale: np.ndarray) -> np.ndarray:
            new = self.step(stale, literals, values)
            progress.advance(worth[stale] @ ((new != empty) & (values[stale] == empty)).sum(axis=1))
            return new

        ends = following.follow_change(
            step, self.readers, self.owner.take, values, np.arange(nodes), np.array(caps)
        )
        return [
            Ending(values[start : start + size, run], *(end[number, run].item() for end in ends))
            for number, (start, size) in enumerate(zip(self.starts, self.sizes, strict=True))
            for run in range(runs)
        ]
