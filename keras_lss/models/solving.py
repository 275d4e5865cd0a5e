"""The solving loop: iterate each circuit from the empty state until it stops by itself.

A circuit's size alone decides the shape that it runs in, so its neighbours cannot change
even a rounding. When one stops, the next that waits takes over its row of the batch.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from keras_lss.circuits.circuit import Circuit, Ints, blank_batch
from keras_lss.errors import InputError
from keras_lss.models.inputs import model_inputs
from keras_lss.models.rollout import Rollout, batch_rows
from keras_lss.models.spec import default_cap

if TYPE_CHECKING:
    from keras_lss.models.latent_solver import LatentSolver

_SMALLEST_SIZE = 32
_NODES_READ_AHEAD = 2**17


@dataclass(frozen=True)
class Solution:
    """The values of the named nodes, in the order of the equations; `None` is empty.

    `converged` is true only if the model stopped by its rule and no node is empty.
    """

    values: dict[str, int | None]
    iterations: int
    converged: bool


def padded_size(nodes: int) -> int:
    """The next of 32, 48, 64, 96, 128, …: few compilations, and at most a third padding."""
    step = 2 ** max((nodes - 1).bit_length() - 2, 0)
    return max(_SMALLEST_SIZE, -(-nodes // step) * step)


def solve_all(
    model: "LatentSolver", circuits: Iterable[Circuit], max_iterations: int | None
) -> Iterator[Solution]:
    if max_iterations is not None and max_iterations < 1:
        raise InputError(f"max_iterations must be at least 1, not {max_iterations}")
    for window in _windows(circuits):
        by_size: dict[int, deque[tuple[int, Circuit]]] = defaultdict(deque)
        for index, circuit in enumerate(window):
            model.spec.check(circuit)
            by_size[padded_size(len(circuit))].append((index, circuit))
        solutions: dict[int, Solution] = {}
        for size, waiting in by_size.items():
            solutions.update(_solve_at_size(model, waiting, size, max_iterations))
        yield from (solutions[index] for index in range(len(window)))


def _windows(circuits: Iterable[Circuit]) -> Iterator[list[Circuit]]:
    window, nodes = [], 0
    for circuit in circuits:
        window.append(circuit)
        nodes += padded_size(len(circuit))
        if nodes >= _NODES_READ_AHEAD:
            yield window
            window, nodes = [], 0
    yield window


def _solve_at_size(
    model: "LatentSolver",
    waiting: deque[tuple[int, Circuit]],
    size: int,
    max_iterations: int | None,
) -> Iterator[tuple[int, Solution]]:
    rows = batch_rows(size)
    rollout = Rollout(model, model_inputs(blank_batch(rows, size)))
    iterations = np.zeros(rows, int)
    running: dict[int, tuple[int, Circuit]] = {}

    while waiting or running:
        for row in range(rows):
            if waiting and row not in running:
                running[row] = _, circuit = waiting.popleft()
                rollout.restart(row, circuit)
                iterations[row] = 0

        stopped = rollout.advance()
        iterations += 1

        for row, (index, circuit) in list(running.items()):
            if stopped[row] or iterations[row] == (max_iterations or default_cap(len(circuit))):
                del running[row]
                yield (
                    index,
                    _solution(circuit, rollout.values[row], int(iterations[row]), stopped[row]),
                )


def _solution(circuit: Circuit, values: Ints, iterations: int, stopped: bool) -> Solution:
    found = [None if v == circuit.modulus else v for v in values[: len(circuit)].tolist()]
    named = dict(zip(circuit.names, found, strict=False))
    return Solution(named, iterations, converged=bool(stopped) and None not in found)
