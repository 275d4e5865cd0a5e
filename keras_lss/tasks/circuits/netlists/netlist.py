"""A combinational netlist, whichever format it came from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from keras_lss.tasks.circuits.circuit import Circuit, Ints, Signature
from keras_lss.tasks.circuits.netlists.lowering import Gate, Lowering, Table
from keras_lss.tasks.circuits.netlists.values import Inputs, Wires, assign_bits, some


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

    In its circuit, the input wires are the first nodes, and the gates come next.
    """

    input_wires: tuple[Wires, ...] = field(repr=False)
    output_wires: tuple[Wires, ...] = field(repr=False)
    gates: tuple[Gate, ...] = field(repr=False)  # Unsplit, each after those that it reads.
    tables: Mapping[str, Table] = field(default_factory=dict, repr=False, hash=False)  # By wire.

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
        return [_value(values[wire] for wire in wires) for wires in self.output_wires]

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


def _value(bits: Iterable[int | None]) -> int | None:
    bits = list(bits)
    if not set(bits) <= {0, 1}:
        return None
    return sum(1 << place for place, bit in enumerate(bits) if bit)
