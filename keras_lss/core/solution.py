"""What solving gives."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from keras_lss.circuits.circuit import Circuit, Ints


@dataclass(frozen=True)
class Solution:
    """The values of the named nodes, in the order of the equations; `None` is empty.

    `converged` is true only if the model stopped by its rule and no node is empty.
    """

    values: dict[str, int | None]
    iterations: int
    converged: bool


class Ending(NamedTuple):
    """Where a model left a circuit, which may be padded."""

    values: Ints  # The modulus stands for empty.
    iterations: int
    stopped: bool


def default_cap(nodes: Any) -> Any:
    """Iterations after which solving gives up: the deepest circuit needs nodes + 1."""
    return nodes + 8


def solution_of(circuit: Circuit, as_read: Circuit, ending: Ending) -> Solution:
    """`as_read` is `circuit` as the model read it, perhaps with its hidden nodes moved."""
    found = [None if v == circuit.modulus else v for v in ending.values[: len(circuit)].tolist()]
    by_name = dict(zip(as_read.names, found, strict=False))
    named = by_name if as_read is circuit else {name: by_name[name] for name in circuit.names}
    return Solution(named, ending.iterations, converged=ending.stopped and None not in found)
