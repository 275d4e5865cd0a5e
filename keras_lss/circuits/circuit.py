"""One circuit, and a batch of them as the integer arrays that a model reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int32]

# Arrays named as the fields of `Circuit`, with a leading batch axis.
Batch = dict[str, Ints]

Operator = Literal["ADD", "SUB", "MUL"]
OPERATORS: tuple[Operator, ...] = get_args(Operator)
ADD, SUB, MUL = range(3)
ABSENT = -1
MAX_OPERANDS = 3
MODULUS = 23


@dataclass(frozen=True, eq=False)
class Circuit:
    """A DAG whose nodes are leaves or `(first op second) op third`, mod `modulus`.

    Nodes stand in the order of the equations, which need not be topological.
    Nodes past the last name are hidden: the parser made them for subexpressions.
    """

    names: tuple[str, ...]
    literals: Ints  # [nodes]: a leaf's value, else ABSENT
    operands: Ints  # [nodes, 3]: node indices, then ABSENT
    operators: Ints  # [nodes, 2]: indices into OPERATORS, then ABSENT
    modulus: int = MODULUS

    def __len__(self) -> int:
        return len(self.literals)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Circuit) and all(
            np.array_equal(value, vars(other)[field]) for field, value in vars(self).items()
        )

    def parents(self) -> dict[int, list[int]]:
        return {
            node: [operand for operand in operands if operand != ABSENT]
            for node, operands in enumerate(self.operands.tolist())
        }


def blank_batch(count: int, nodes: int) -> Batch:
    """A batch of padding alone: nodes with neither a literal nor an operand."""
    return {
        "literals": np.full((count, nodes), ABSENT, np.int32),
        "operands": np.full((count, nodes, MAX_OPERANDS), ABSENT, np.int32),
        "operators": np.full((count, nodes, MAX_OPERANDS - 1), ABSENT, np.int32),
    }


def stack(circuits: Sequence[Circuit], nodes: int | None = None) -> Batch:
    """Pad circuits to `nodes` (by default the largest of them) and stack them."""
    batch = blank_batch(len(circuits), nodes or max(map(len, circuits)))
    for row, circuit in enumerate(circuits):
        for field, array in batch.items():
            array[row, : len(circuit)] = getattr(circuit, field)
    return batch
