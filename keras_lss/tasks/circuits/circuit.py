"""A circuit: the rules that it keeps, its text, and a batch as the arrays that a model reads."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from keras_lss.errors import InputError, refusing
from keras_lss.tasks.base import ABSENT, Batch, Ints

Operator = Literal["ADD", "SUB", "MUL"]
OPERATORS: tuple[Operator, ...] = get_args(Operator)
ADD, SUB, MUL = range(3)
MAX_OPERANDS = 3
MODULUS = 23
LARGEST_MODULUS = 2**31 - 1  # Values are int32, and the modulus itself stands for empty.

_NEW, _OPEN, _DONE = range(3)


@dataclass(frozen=True)
class Signature:
    """All that a parser or a network may know of a task: its symbols, operator words and arity."""

    modulus: int = MODULUS  # The number of symbols, which are 0 to modulus − 1.
    words: tuple[str, ...] | None = None  # A table task's operators; `None` for arithmetic.
    max_operands: int = MAX_OPERANDS
    digest: str | None = None  # Of a table task's tables. Files carry it, to tell tasks apart.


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
        names = _distinct_strings("names", self.names)
        modulus = whole_number("modulus", self.modulus, 2, LARGEST_MODULUS)
        words = None if self.words is None else checked_words(self.words)
        literals = _integer_array("literals", self.literals, None)
        nodes = len(literals)
        operands = _integer_array("operands", self.operands, (nodes, MAX_OPERANDS))
        operators = _integer_array("operators", self.operators, (nodes, MAX_OPERANDS - 1))
        if len(names) > nodes:
            raise InputError(f"there are {len(names):,} names for {nodes:,} nodes")
        vars(self).update(  # The class is frozen, so its fields cannot be assigned.
            names=names,
            literals=_in_range("literal", literals, modulus, names),
            operands=_in_range("operand", operands, nodes, names),
            operators=_in_range("operator", operators, len(words or OPERATORS), names),
            modulus=modulus,
            words=words,
        )
        _check_slots(self.literals, self.operands, self.operators, names)
        topological_order(self)  # It refuses a cycle.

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


def topological_order(circuit: Circuit) -> Sequence[int]:
    """Every node, each after its operands. Nodes that already stand so keep their order."""
    if np.count_nonzero(np.arange(len(circuit), dtype=np.int32) <= circuit.operands.T):
        return operands_first(circuit.operands.tolist(), circuit.names)
    return range(len(circuit))


class CycleError(InputError):
    """`nodes` are those of one cycle, each an operand of the next."""

    def __init__(self, message: str, nodes: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.nodes = nodes


def operands_first(operands: Sequence[Sequence[int]], names: Sequence[str]) -> list[int]:
    """Depth first, in linear time. A negative operand is none; `names` are for the error."""
    state, order = [_NEW] * len(operands), []
    pending = list(reversed(range(len(operands))))  # ~node closes a node.
    while pending:
        node = pending.pop()
        if node < 0:
            state[~node] = _DONE
            order.append(~node)
        elif state[node] == _NEW:
            state[node] = _OPEN
            pending.append(~node)
            pending += [part for part in operands[node] if part >= 0 and state[part] != _DONE]
        elif state[node] == _OPEN:
            path = [~entry for entry in pending if entry < 0]
            raise _cycle([node, *reversed(path[path.index(node) + 1 :])], names)
    return order


def _cycle(nodes: Iterable[int], names: Sequence[str]) -> CycleError:
    """Hidden nodes are left out, unless the cycle has no others."""
    nodes = list(nodes)
    nodes = [node for node in nodes if node < len(names)] or nodes
    shown = [names[node] if node < len(names) else f"node {node}" for node in nodes[:8]]
    return CycleError(f"a cycle: {' -> '.join([*shown, '…' if nodes[8:] else shown[0]])}", nodes)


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


# The rules are checked on whole arrays, so they cost little.


def whole_number(field: str, value: object, low: int, high: int) -> int:
    if not isinstance(value, int | np.integer) or not low <= value <= high:
        raise InputError(f"{field} must be an integer from {low:,} to {high:,}, not {value!r}")
    return int(value)


def _distinct_strings(field: str, given: Iterable[str]) -> tuple[str, ...]:
    with refusing(f"{field} must be strings ({{}})", TypeError):
        "".join(strings := tuple(given))  # The quickest test that all are strings.
    if isinstance(given, str) or "" in strings:
        raise InputError(f"{field} must be a sequence with no empty string, not {given!r:.80}")
    if len(set(strings)) < len(strings):
        raise InputError(f"{field} has {Counter(strings).most_common(1)[0][0]!r} twice")
    return strings


def checked_words(given: Iterable[str]) -> tuple[str, ...]:
    """A table task's words, which must be told apart when read in any case."""
    words = _distinct_strings("words", given)
    if not (all(map(str.isidentifier, words)) and 0 < len(words) == len({*map(str.upper, words)})):
        raise InputError(f"words must be identifiers that differ in more than case, not {words}")
    return words


def _integer_array(field: str, given: ArrayLike, shape: tuple[int, ...] | None) -> np.ndarray:
    """`given` with its own integer type. With no `shape`, it has one axis, of the nodes."""
    with refusing(f"{field} is ragged; fill a row's unused slots with -1", ValueError, TypeError):
        array = np.asarray(given)
    if shape is None and array.size == 0:
        raise InputError("the circuit is empty: it has no node")
    if array.shape != (shape or (array.size,)):
        expected = list(shape) if shape else "[nodes]"
        raise InputError(f"{field} must have the shape {expected}, not {list(array.shape)}")
    if array.dtype.kind not in "iu":
        raise InputError(f"{field} must hold integers of at most 64 bits, not {array.dtype}")
    return array


def _in_range(field: str, array: np.ndarray, count: int, names: Sequence[str]) -> np.ndarray:
    """A read-only int32 copy of `array`, whose entries are -1 (absent) or below `count`."""
    broken = (array < -1) | (array >= count)
    if np.count_nonzero(broken):
        raise InputError(
            f"{_first(broken, names)}: the {field} {array[broken][0]} is outside 0 to {count - 1}"
        )
    copy = array.astype(np.int32, order="C")
    copy.setflags(write=False)
    return copy


def _check_slots(
    literals: np.ndarray, operands: np.ndarray, operators: np.ndarray, names: Sequence[str]
) -> None:
    """A node is a literal alone, or operands from the left with an operator between each two."""
    # [slots, nodes], since NumPy is slow on many short rows.
    leaf, used, joined = literals >= 0, (operands >= 0).T.copy(), (operators >= 0).T.copy()
    first, later = used[0], used[1:]
    rules = {
        "has a gap before an operand": later > used[:-1],
        "has both a literal and an operand": leaf & first,
        "has neither a literal nor an operand": ~(leaf | first),
        "lacks the operator before an operand": later > joined,
        "has an operator with no operand after it": joined > later,
    }
    for cause, broken in rules.items():
        if np.count_nonzero(broken):
            raise InputError(f"{_first(broken.T, names)} {cause}")


def _first(broken: NDArray[np.bool_], names: Sequence[str]) -> str:
    node = int(np.nonzero(broken)[0][0])
    return f"node {names[node]!r}" if node < len(names) else f"hidden node {node}"


# A circuit as it is written: names for its hidden nodes, their order, and its text.


def node_names(circuit: Circuit) -> list[str]:
    """A name for every node. Hidden ones take _1, _2, …, skipping any that are in use."""
    taken = set(circuit.names)
    spare = (name for number in count(1) if (name := f"_{number}") not in taken)
    return [*circuit.names, *islice(spare, len(circuit) - len(circuit.names))]


def to_text(circuit: Circuit) -> str:
    """One line that `parse` turns back into `circuit`, with its hidden nodes named."""
    names, operator_words = node_names(circuit), circuit.operator_words
    reserved = {word.upper() for word in operator_words}
    for name in names:
        if name.upper() in reserved:
            raise InputError(f"the name {name!r} is an operator word in the authors' form")
        if not name.isidentifier():
            raise InputError(f"the name {name!r} is not an identifier, so text cannot hold it")
    equations = []
    rows = circuit.literals.tolist(), circuit.operands.tolist(), circuit.operators.tolist()
    for name, literal, operands, operators in zip(names, *rows, strict=True):
        words = [names[operands[0]] if literal == ABSENT else str(literal)]
        for code, operand in zip(operators, operands[1:], strict=True):
            if code != ABSENT:
                words += [operator_words[code], names[operand]]
        equations.append(f"{' '.join(words)} = {name}")
    return " <EQ_SEP> ".join(equations)


def as_written(circuit: Circuit) -> Circuit:
    """Name the hidden nodes, and put each before the first equation that it is a part of.

    That is where its subexpression stands in the text. The equations keep their order.
    """
    named, parents = len(circuit.names), circuit.parents()
    if named == len(circuit):
        return circuit
    # A hidden node comes after its hidden parts, so going backwards meets it before them.
    owner = [*range(named), *[named] * (len(circuit) - named)]
    for node in [*range(named), *reversed(range(named, len(circuit)))]:
        for part in parents[node]:
            if part >= named:
                owner[part] = min(owner[part], owner[node])
    order = np.lexsort(np.array([np.arange(len(circuit)) < named, owner]))
    operands, names = circuit.operands[order], node_names(circuit)
    return Circuit(
        names=tuple(names[node] for node in order),
        literals=circuit.literals[order],
        operands=np.where(operands == ABSENT, ABSENT, np.argsort(order)[operands]).astype(np.int32),
        operators=circuit.operators[order],
        modulus=circuit.modulus,
        words=circuit.words,
    )
