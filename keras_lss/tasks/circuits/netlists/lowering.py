"""Gates and tables, and the nodes that stand for them. No logic is evaluated or simplified."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from keras_lss.errors import InputError
from keras_lss.tasks.circuits.circuit import ABSENT, Circuit, Ints, Signature, describe_task

# For each gate of any width, the operator that joins all its inputs but the last.
JOINED_BY = {"AND": "AND", "OR": "OR", "XOR": "XOR", "NAND": "AND", "NOR": "OR", "XNOR": "XOR"}
CONSTANTS = ("ZERO", "ONE")

Row = tuple[int, int, int, int, int, int]  # A node's literal, three operands and two operators.


class Gate(NamedTuple):
    """`kind` is AND, OR, XOR, NAND, NOR or XNOR, of two or more inputs; NOT or BUF, of one;
    ZERO or ONE, of none; or MUX, LUT or TABLE, whose meaning is a `Table`.

    A wide NAND is the negation of the whole AND, and so on.
    """

    kind: str
    inputs: tuple[str, ...]
    output: str


class Table(NamedTuple):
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
        self, index: Mapping[str, int], gates: Sequence[Gate], tables: Mapping[str, Table]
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

    def _table(self, table: Table, parts: list[int]) -> Row:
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
