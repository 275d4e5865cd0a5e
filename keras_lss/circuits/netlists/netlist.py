"""A combinational netlist, whichever format it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from keras_lss.circuits.circuit import Circuit, Signature
from keras_lss.circuits.netlists.gates import Gate, build_circuit
from keras_lss.circuits.netlists.values import Inputs, Wires, assign_bits


@dataclass(frozen=True)
class Netlist:
    """Each input and output value is a tuple of wires, the least significant first."""

    input_wires: tuple[Wires, ...] = field(repr=False)
    output_wires: tuple[Wires, ...] = field(repr=False)
    gates: tuple[Gate, ...] = field(repr=False)  # Unsplit, each after those that it reads.

    @property
    def input_widths(self) -> list[int]:
        return [len(wires) for wires in self.input_wires]

    @property
    def output_widths(self) -> list[int]:
        return [len(wires) for wires in self.output_wires]

    def input_bits(self, inputs: Inputs) -> dict[str, int]:
        """The bit on each input wire.

        `inputs` are values in the declared order, as integers or as text (decimal, 0x… or 0b…).
        The text NAME=VALUE, or a mapping, sets a wire or a bus by name.
        """
        return assign_bits(self.input_wires, inputs)

    def circuit(self, inputs: Inputs, signature: Signature) -> Circuit:
        """The circuit for a model of gates to solve, in which every wire is a named node."""
        return build_circuit(self.input_bits(inputs), self.gates, signature)

    def outputs(self, values: Mapping[str, int | None]) -> list[int | None]:
        """The output values in a solution. One with a wire that is still empty is `None`."""
        bits = ([values[wire] for wire in wires] for wires in self.output_wires)
        return [
            None if None in value else sum(1 << place for place, bit in enumerate(value) if bit)
            for value in bits
        ]
