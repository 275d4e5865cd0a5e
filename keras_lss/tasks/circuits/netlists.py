"""A combinational netlist, the nodes that stand for its gates, and the values on its ports.

No logic is evaluated or simplified here.
"""

import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from itertools import chain, count
from numbers import Integral
from typing import NamedTuple

import numpy as np

from keras_lss.errors import InputError, located
from keras_lss.tasks.circuits.circuit import ABSENT, Circuit, Ints, Signature, describe_task

# For each gate of any width, the operator that joins all its inputs but the last.
JOINED_BY = {"AND": "AND", "OR": "OR", "XOR": "XOR", "NAND": "AND", "NOR": "OR", "XNOR": "XOR"}
CONSTANTS = ("ZERO", "ONE")

Row = tuple[int, int, int, int, int, int]  # A node's literal, three operands and two operators.


class Gate(NamedTuple):
    """`kind` is AND, OR, XOR, NAND, NOR or XNOR, of two or more inputs; NOT or BUF, of one;
    ZERO or ONE, of none; or MUX, LUT or TABLE, whose meaning is a `TruthTable`.

    A wide NAND is the negation of the whole AND, and so on.
    """

    kind: str
    inputs: tuple[str, ...]
    output: str


class TruthTable(NamedTuple):
    """The gate gives `value` if its inputs match a row, and the other bit if they match none."""

    rows: tuple[str, ...]  # A character for each input: 0, 1, or - for either.
    value: int = 1


def narrowed(kind: str, inputs: int) -> str:
    """What a gate of any width is with one input, or with none: AND(a) is a, and AND() is 1."""
    negates = JOINED_BY[kind] != kind
    if inputs == 0:
        return CONSTANTS[(JOINED_BY[kind] == "AND") != negates]
    return kind if inputs > 1 else "NOT" if negates else "BUF"


class Lowering:
    """A leaf for each input wire, a node for each gate, and then the gates' hidden nodes."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.task = describe_task(signature.modulus, signature.words)
        if signature.modulus != 2 or signature.words is None:
            raise InputError(
                f"a netlist needs a model of gates, such as boolean, not one for {self.task}"
            )
        self.codes = {word.upper(): code for code, word in enumerate(signature.words)}
        self.named = 0
        self.hidden: list[Row] = []

    def lower(
        self, index: Mapping[str, int], gates: Sequence[Gate], tables: Mapping[str, TruthTable]
    ) -> tuple[Circuit, Ints]:
        """The circuit with 0 on each input, and for each node, the wire that it is a part of."""
        self.named = len(index)
        numbers = list(self._gate("ZERO", [])) * (len(index) - len(gates))
        owners = list(range(len(index)))
        for kind, inputs, output in gates:
            if len(inputs) == 2 and kind in self.codes and kind in JOINED_BY:  # Most gates.
                left, right = inputs
                numbers += (ABSENT, index[left], index[right], ABSENT, self.codes[kind], ABSENT)
                continue
            parts, table = [index[wire] for wire in inputs], tables.get(output)
            numbers += self._table(table, parts) if table else self._gate(kind, parts)
            owners += [index[output]] * (self.named + len(self.hidden) - len(owners))
        numbers += [number for row in self.hidden for number in row]
        rows = np.array(numbers, np.int32).reshape(-1, 6)
        arrays = rows[:, 0], rows[:, 1:4], rows[:, 4:]
        return Circuit(tuple(index), *arrays, 2, self.signature.words), np.array(owners, np.int32)

    def _table(self, table: TruthTable, parts: list[int]) -> Row:
        """An OR of the rows, each an AND of the inputs that it names, negated where it has 0."""
        columns = zip(parts, zip(*table.rows, strict=True), strict=False)
        negations = [self._hide("NOT", [part]) if "0" in cells else part for part, cells in columns]
        choices = {"1": parts, "0": negations}
        products = [
            [choices[cell][place] for place, cell in enumerate(row) if cell != "-"]
            for row in table.rows
        ]
        if len(products) == 1:
            return self._gate("AND" if table.value else "NAND", products[0])
        terms = [self._hide("AND", product) for product in products]
        return self._gate("OR" if table.value else "NOR", terms)

    def _gate(self, kind: str, parts: list[int]) -> Row:
        kind = narrowed(kind, len(parts)) if kind in JOINED_BY else kind
        if kind in CONSTANTS:
            return CONSTANTS.index(kind), ABSENT, ABSENT, ABSENT, ABSENT, ABSENT
        if kind == "BUF":
            return ABSENT, parts[0], ABSENT, ABSENT, ABSENT, ABSENT
        if kind == "NOT":
            return ABSENT, parts[0], parts[0], ABSENT, self._code("NAND"), ABSENT
        width, join = self.signature.max_operands, JOINED_BY[kind]
        while len(parts) > width:  # A balanced tree, of which only the root negates.
            parts = [self._hide(join, parts[at : at + width]) for at in range(0, len(parts), width)]
        if len(parts) == 2:
            return ABSENT, parts[0], parts[1], ABSENT, self._code(kind), ABSENT
        return ABSENT, parts[0], parts[1], parts[2], self._code(join), self._code(kind)

    def _hide(self, kind: str, parts: list[int]) -> int:
        """The index of a new hidden node. AND(a) needs none."""
        if len(parts) == 1 and kind != "NOT":
            return parts[0]
        self.hidden.append(self._gate(kind, parts))
        return self.named + len(self.hidden) - 1

    def _code(self, word: str) -> int:
        if word not in self.codes:
            raise InputError(f"the netlist needs {word}, but the model is for {self.task}")
        return self.codes[word]


# From the numbers that a user gives to the bits on input wires, and back to text.

Wires = tuple[str, ...]
Inputs = Sequence[int | str] | Mapping[str, int | str]

_BUS_WIRE = re.compile(r"(.+)\[([0-9]{1,9})\]")
_PREFIXED = re.compile(r"0x[0-9a-f]+|0b[01]+")
_DECIMAL = re.compile(r"0+|[1-9][0-9]*")  # 0110 could mean three numbers.


def format_value(value: int, width: int) -> str:
    """In hexadecimal, with as many digits as `width` bits need."""
    return f"0x{value:0{(width + 3) // 4}x}"


def assign_bits(declared: Sequence[Wires], inputs: Inputs) -> dict[str, int]:
    """Every input wire, in the declared order, with its bit. Each must be given exactly once."""
    every, entries = list(chain(*declared)), list(_entries(inputs))
    places: dict[str | int, Wires] = dict(enumerate(declared, 1))
    if any(isinstance(place, str) for place, _ in entries):
        places.update([*_buses(every).items(), *((wire, (wire,)) for wire in every)])
    bits: dict[str, int] = {}
    for place, given in entries:
        if (wires := places.get(place)) is None:
            raise InputError(f"there is no input {place!r}; {_takes(declared)}")
        with located(f"input {place!r}"):
            value = _number(given)
            if value >> len(wires):
                raise InputError(f"the value needs {value.bit_length():,} bits, not {len(wires):,}")
            for shift, wire in enumerate(wires):
                if wire in bits:
                    raise InputError(f"the wire {wire!r} is given twice")
                bits[wire] = value >> shift & 1
    if missing := [wire for wire in every if wire not in bits]:
        raise InputError(f"an input is missing: no value for {some(missing)}; {_takes(declared)}")
    return {wire: bits[wire] for wire in every}


def _entries(inputs: Inputs) -> Iterator[tuple[str | int, object]]:
    """Each value, after its name or its position from 1."""
    if isinstance(inputs, Mapping):
        yield from ((str(name), value) for name, value in inputs.items())
        return
    if isinstance(inputs, str | bytes) or not isinstance(inputs, Iterable):
        raise InputError(f"inputs must be a list or a mapping, not {type(inputs).__name__}")
    positions = count(1)
    for given in inputs:
        if isinstance(given, str) and "=" in given:
            name, _, value = given.rpartition("=")
            yield name.strip(), value
        else:
            yield next(positions), given


def _number(given: object) -> int:
    if isinstance(given, Integral) and int(given) >= 0:
        return int(given)
    text = given.strip().lower().replace("_", "") if isinstance(given, str) else ""
    if _PREFIXED.fullmatch(text):
        return int(text, 0)
    if _DECIMAL.fullmatch(text):
        return int(Decimal(text))  # int() refuses very long numbers.
    raise InputError(
        f"{reprlib.repr(given)} is not a whole number from 0 up, "
        f"written as 0x…, as 0b… or in decimal with no leading zero"
    )


def _buses(wires: Iterable[str]) -> dict[str, Wires]:
    """The wires a[0], a[1], … are the bus a, whose lowest index is its least significant bit."""
    buses: dict[str, list[tuple[int, str]]] = {}
    for wire in wires:
        if match := _BUS_WIRE.fullmatch(wire):
            buses.setdefault(match[1], []).append((int(match[2]), wire))
    return {name: tuple(wire for _, wire in sorted(members)) for name, members in buses.items()}


def _takes(declared: Sequence[Wires]) -> str:
    widths = some([str(len(wires)) for wires in declared]) or "no"
    names = dict.fromkeys(_BUS_WIRE.sub(r"\1", wire) for wire in chain(*declared))
    return f"the netlist takes values of {widths} bits, or by name: {some(list(names)) or 'none'}"


def some(words: Sequence[str]) -> str:
    return ", ".join(words if len(words) <= 8 else [*words[:8], "…"])


class Wire(NamedTuple):
    """A wire as the netlist's author wrote it."""

    name: str
    kind: str  # INPUT, or the kind of the `Gate` that drives it.
    operands: Wires
    is_output: bool
    text: str  # To show: "input", "NOT(en)" or "LUT 0xe8 (a, b, c)".


@dataclass(frozen=True)
class Netlist:
    """Each input and output value is a tuple of wires, the least significant first.

    In its circuit, the input wires are the first nodes, and the gates come next. `tables` holds
    the truth table of each gate that has one, by its output.
    """

    input_wires: tuple[Wires, ...] = field(repr=False)
    output_wires: tuple[Wires, ...] = field(repr=False)
    gates: tuple[Gate, ...] = field(repr=False)  # Unsplit, each after those that it reads.
    tables: Mapping[str, TruthTable] = field(
        default_factory=dict, repr=False, hash=False
    )  # By wire.

    @property
    def input_widths(self) -> list[int]:
        return [len(wires) for wires in self.input_wires]

    @property
    def output_widths(self) -> list[int]:
        return [len(wires) for wires in self.output_wires]

    @cached_property
    def wires(self) -> tuple[Wire, ...]:
        """One for each named node of the circuit, in its order."""
        outputs = set(chain(*self.output_wires))
        inputs = (Gate("INPUT", (), name) for name in chain(*self.input_wires))
        return tuple(
            Wire(gate.output, gate.kind, gate.inputs, gate.output in outputs, self._text(gate))
            for gate in chain(inputs, self.gates)
        )

    def input_bits(self, inputs: Inputs) -> dict[str, int]:
        """The bit on each input wire.

        `inputs` are values in the declared order, as integers or as text (decimal, 0x… or 0b…).
        The text NAME=VALUE, or a mapping, sets a wire or a bus by name.
        """
        return assign_bits(self.input_wires, inputs)

    def leaves(self, inputs: Inputs) -> Ints:
        """Those bits, as the literals of the circuit's first nodes."""
        return np.fromiter(self.input_bits(inputs).values(), np.int32)

    def structure(self, signature: Signature) -> Circuit:
        """The circuit with 0 on every input. No other part of it depends on the inputs."""
        return Lowering(signature).lower(self._index, self.gates, self.tables)[0]

    def owners(self, signature: Signature) -> Ints:
        """For each node of the circuit, the named node whose gate it is, or is a part of."""
        return Lowering(signature).lower(self._index, self.gates, self.tables)[1]

    def circuit(self, inputs: Inputs, signature: Signature) -> Circuit:
        """The circuit for a model of gates to solve, in which every wire is a named node."""
        leaves, structure = self.leaves(inputs), self.structure(signature)
        return replace(structure, literals=np.append(leaves, structure.literals[len(leaves) :]))

    def outputs(self, values: Mapping[str, int | None]) -> list[int | None]:
        """The output values in a solution. One with a wire that is still empty is `None`."""
        return [_value([values[wire] for wire in wires]) for wires in self.output_wires]

    def output_values(self, values: np.ndarray) -> list[int | None]:
        """As `outputs`, from an array of the nodes' values, where any but 0 and 1 is empty."""
        nodes = ([self._index[wire] for wire in wires] for wires in self.output_wires)
        return [_value(values[each].tolist()) for each in nodes]

    @cached_property
    def _index(self) -> dict[str, int]:
        names = [*chain(*self.input_wires), *[gate.output for gate in self.gates]]
        return dict(zip(names, range(len(names)), strict=True))

    def _text(self, gate: Gate) -> str:
        operands, table = f"({', '.join(gate.inputs)})", self.tables.get(gate.output)
        if table and gate.kind == "LUT":
            return f"LUT {sum(1 << int(row[::-1], 2) for row in table.rows):#x} {operands}"
        if table and gate.kind == "TABLE":
            return f"TABLE{operands}: {table.value} for {some(table.rows) or 'no input'}"
        return gate.kind + operands if gate.inputs else gate.kind.lower()


def _value(bits: Sequence[int | None]) -> int | None:
    if not set(bits) <= {0, 1}:
        return None
    return sum(1 << place for place, bit in enumerate(bits) if bit)
