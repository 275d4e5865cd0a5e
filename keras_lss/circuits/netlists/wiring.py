"""Collect a netlist's wires as a reader meets them, and check how they are connected."""

import reprlib
from collections.abc import Iterator, Sequence

from keras_lss.circuits.graph import CycleError, operands_first
from keras_lss.circuits.netlists.gates import Gate
from keras_lss.circuits.netlists.netlist import Netlist
from keras_lss.circuits.netlists.values import Wires
from keras_lss.errors import InputError

Lines = Iterator[tuple[int, str]]  # Each with its number; none is blank or a comment.

SEQUENTIAL = "the circuit is sequential; only combinational circuits can be simulated"


def refusal(line: int, cause: str) -> InputError:
    return InputError(f"line {line}: {cause}")


def naturals(line: int, words: Sequence[str], expected: str) -> list[int]:
    digits = "".join(words)
    if not (digits.isascii() and digits.isdigit() and max(map(len, words)) < 100):
        raise refusal(line, f"expected {expected}, found {reprlib.repr(' '.join(words))}")
    return list(map(int, words))


class Wiring:
    def __init__(self, max_nodes: int) -> None:
        self.max_nodes = max_nodes
        self.nodes = 0  # With wide gates split into gates of two inputs.
        self.gates: list[Gate] = []
        self.driven_at: dict[str, int] = {}
        self.awaited_at: dict[str, int] = {}  # Wires that were read before they were driven.

    def promise(self, line: int, count: int, what: str) -> None:
        """Refuse a header's count before anything of that size is made."""
        if count > self.max_nodes:
            raise refusal(
                line,
                f"the header promises {count:,} {what}, "
                f"more than the model's limit of {self.max_nodes:,} nodes",
            )

    def drive(self, line: int, wire: str, nodes: int = 1) -> None:
        if wire in self.driven_at:
            first = self.driven_at[wire]
            raise refusal(line, f"the wire {wire!r} is driven twice, first at line {first}")
        self.driven_at[wire] = line
        self.nodes += nodes
        if self.nodes > self.max_nodes:
            raise refusal(
                line, f"the netlist needs more than the model's limit of {self.max_nodes:,} nodes"
            )

    def read(self, line: int, wires: Wires) -> None:
        for wire in wires:
            if wire not in self.driven_at:
                self.awaited_at.setdefault(wire, line)

    def add(self, line: int, kind: str, inputs: Wires, output: str) -> None:
        self.read(line, inputs)
        self.drive(line, output, max(1, len(inputs) - 1))
        self.gates.append(Gate(kind, inputs, output))

    def finish(self, inputs: Sequence[Wires], outputs: Sequence[Wires]) -> Netlist:
        for wire, line in self.awaited_at.items():
            if wire not in self.driven_at:
                raise refusal(line, f"the wire {wire!r} is undefined: no input or gate drives it")
        if not any(outputs):
            raise refusal(max(self.driven_at.values(), default=1), "the netlist has no output")
        return Netlist(tuple(filter(None, inputs)), tuple(outputs), self._ordered())

    def _ordered(self) -> tuple[Gate, ...]:
        if not self.awaited_at:
            return tuple(self.gates)
        wires = [gate.output for gate in self.gates]
        index = {wire: position for position, wire in enumerate(wires)}
        operands = [[index.get(wire, -1) for wire in gate.inputs] for gate in self.gates]
        try:
            return tuple(self.gates[position] for position in operands_first(operands, wires))
        except CycleError as error:
            raise refusal(self.driven_at[wires[error.nodes[0]]], str(error)) from None
