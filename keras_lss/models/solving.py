"""From a stream of circuits of any sizes to their solutions, in order.

A circuit's size alone decides the shape that it runs in, so its neighbours cannot change
even a rounding.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from keras_lss.circuits.circuit import Circuit, Ints
from keras_lss.errors import InputError

if TYPE_CHECKING:
    from keras_lss.models.solver import Solver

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


class Ending(NamedTuple):
    """Where a model left a padded circuit."""

    values: Ints  # The modulus stands for empty.
    iterations: int
    stopped: bool


def padded_size(nodes: int) -> int:
    """The next of 32, 48, 64, 96, 128, …: few compilations, and at most a third padding."""
    step = 2 ** max((nodes - 1).bit_length() - 2, 0)
    return max(_SMALLEST_SIZE, -(-nodes // step) * step)


def solve_all(
    model: "Solver", circuits: Iterable[Circuit], max_iterations: int | None
) -> Iterator[Solution]:
    if max_iterations is not None and max_iterations < 1:
        raise InputError(f"max_iterations must be at least 1, not {max_iterations}")
    for window in _windows(circuits):
        admitted = [model.spec.admit(circuit) for circuit in window]
        by_size: dict[int, list[int]] = defaultdict(list)
        for index, circuit in enumerate(window):
            by_size[padded_size(len(circuit))].append(index)
        endings: dict[int, Ending] = {}
        for size, indices in by_size.items():
            found = model.solve_at_size([admitted[i] for i in indices], size, max_iterations)
            endings.update(zip(indices, found, strict=True))
        for index, circuit in enumerate(window):
            yield solution_of(circuit, admitted[index], endings[index])


def _windows(circuits: Iterable[Circuit]) -> Iterator[list[Circuit]]:
    window, nodes = [], 0
    for circuit in circuits:
        window.append(circuit)
        nodes += padded_size(len(circuit))
        if nodes >= _NODES_READ_AHEAD:
            yield window
            window, nodes = [], 0
    yield window


def solution_of(circuit: Circuit, admitted: Circuit, ending: Ending) -> Solution:
    """`admitted` is `circuit` as the model read it, perhaps with its hidden nodes moved."""
    found = [None if v == circuit.modulus else v for v in ending.values[: len(circuit)].tolist()]
    by_name = dict(zip(admitted.names, found, strict=False))
    named = {name: by_name[name] for name in circuit.names}
    return Solution(named, ending.iterations, converged=ending.stopped and None not in found)
