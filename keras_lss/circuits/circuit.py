"""One circuit, and a batch of them as the integer arrays that a model reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from keras_lss.circuits import validity
from keras_lss.circuits.graph import operands_first
from keras_lss.errors import InputError

Ints = NDArray[np.int32]

# Arrays named as the fields of `Circuit`, with a leading batch axis.
Batch = dict[str, Ints]

Operator = Literal["ADD", "SUB", "MUL"]
OPERATORS: tuple[Operator, ...] = get_args(Operator)
ADD, SUB, MUL = range(3)
ABSENT = -1
MAX_OPERANDS = 3
MODULUS = 23
LARGEST_MODULUS = 2**31 - 1  # Values are int32, and the modulus itself stands for empty.


@dataclass(frozen=True, eq=False)
class Circuit:
    """A DAG whose nodes are leaves or `(first op second) op third`, mod `modulus`.

    Nodes stand in the order of the equations, which need not be topological.
    Nodes past the last name are hidden: the parser made them for subexpressions.

    Every circuit is valid: anything else raises `InputError`, naming the node. The arrays may
    be given as lists or with any integer type, and are kept as read-only int32 copies.
    """

    names: tuple[str, ...]
    literals: Ints  # [nodes]: a leaf's value, else ABSENT
    operands: Ints  # [nodes, 3]: node indices, then ABSENT
    operators: Ints  # [nodes, 2]: indices into `operator_words`, then ABSENT
    modulus: int = MODULUS
    words: tuple[str, ...] | None = None  # A table task's operators; `None` for arithmetic.

    def __post_init__(self) -> None:
        names = validity.distinct_strings("names", self.names)
        modulus = validity.whole_number("modulus", self.modulus, 2, LARGEST_MODULUS)
        words = None if self.words is None else validity.operator_words(self.words)
        literals = validity.integer_array("literals", self.literals, None)
        nodes = len(literals)
        operands = validity.integer_array("operands", self.operands, (nodes, MAX_OPERANDS))
        operators = validity.integer_array("operators", self.operators, (nodes, MAX_OPERANDS - 1))
        if len(names) > nodes:
            raise InputError(f"there are {len(names):,} names for {nodes:,} nodes")
        vars(self).update(  # The class is frozen, so its fields cannot be assigned.
            names=names,
            literals=validity.in_range("literal", literals, modulus, names),
            operands=validity.in_range("operand", operands, nodes, names),
            operators=validity.in_range("operator", operators, len(words or OPERATORS), names),
            modulus=modulus,
            words=words,
        )
        validity.check_slots(self.literals, self.operands, self.operators, names)
        if not _is_ordered(self):
            operands_first(self.operands.tolist(), names)  # It refuses a cycle.

    def __reduce__(self) -> tuple[type["Circuit"], tuple[object, ...]]:
        """Copies and unpickled circuits are checked and read-only too."""
        return type(self), tuple(vars(self).values())

    def __len__(self) -> int:
        return len(self.literals)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Circuit)
            and (self.names, self.modulus, self.words) == (other.names, other.modulus, other.words)
            and np.array_equal(self.literals, other.literals)
            and np.array_equal(self.operands, other.operands)
            and np.array_equal(self.operators, other.operators)
        )

    @property
    def operator_words(self) -> tuple[str, ...]:
        return self.words or OPERATORS

    def parents(self) -> dict[int, list[int]]:
        return {
            node: [operand for operand in operands if operand != ABSENT]
            for node, operands in enumerate(self.operands.tolist())
        }


def topological_order(circuit: Circuit) -> list[int]:
    """Every node, each after its operands. Nodes that already stand so keep their order."""
    if _is_ordered(circuit):
        return list(range(len(circuit)))
    return operands_first(circuit.operands.tolist(), circuit.names)


def _is_ordered(circuit: Circuit) -> bool:
    return not np.count_nonzero(np.arange(len(circuit), dtype=np.int32) <= circuit.operands.T)


def describe_task(modulus: int, words: Sequence[str] | None) -> str:
    if words is None:
        return f"arithmetic mod {modulus}"
    return f"the operators {', '.join(words)} on {modulus} symbols"


def blank_batch(count: int, nodes: int) -> Batch:
    """A batch of padding alone: nodes with neither a literal nor an operand."""
    return {
        "literals": np.full((count, nodes), ABSENT, np.int32),
        "operands": np.full((count, nodes, MAX_OPERANDS), ABSENT, np.int32),
        "operators": np.full((count, nodes, MAX_OPERANDS - 1), ABSENT, np.int32),
    }


def stack(circuits: Sequence[Circuit], nodes: int | None = None) -> Batch:
    """Pad circuits to `nodes` (by default the largest of them) and stack them."""
    if not circuits:
        raise InputError("there is no circuit to stack")
    first = circuits[0]
    for number, circuit in enumerate(circuits, 1):
        if not isinstance(circuit, Circuit):
            raise InputError(f"circuit {number} is a {type(circuit).__name__}, not a Circuit")
        if (circuit.modulus, circuit.words) != (first.modulus, first.words):
            raise InputError(
                f"circuit {number} is for {describe_task(circuit.modulus, circuit.words)}, but "
                f"circuit 1 is for {describe_task(first.modulus, first.words)}"
            )
        if nodes is not None and len(circuit) > nodes:
            raise InputError(
                f"circuit {number} has {len(circuit):,} nodes, so it cannot be padded to {nodes:,}"
            )
    batch = blank_batch(len(circuits), nodes or max(map(len, circuits)))
    for row, circuit in enumerate(circuits):
        for field, array in batch.items():
            array[row, : len(circuit)] = getattr(circuit, field)
    return batch


# All that a parser or a network may know of a task: its symbols, operator words and arity.
@dataclass(frozen=True)
class Signature:
    """`words` is `None` for arithmetic, whose operator codes are those of ADD, SUB and MUL."""

    modulus: int = MODULUS  # The number of symbols, which are 0 to modulus − 1.
    words: tuple[str, ...] | None = None  # A table task's operators; a code is a place here.
    max_operands: int = MAX_OPERANDS
    digest: str | None = None  # Of a table task's tables. Files carry it, to tell tasks apart.
