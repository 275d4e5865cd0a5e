"""Collect a netlist's wires as a reader meets them, and check how they are connected."""

import reprlib
from collections.abc import Sequence

from keras_lss.errors import InputError
from keras_lss.tasks.circuits.circuit import CycleError, operands_first
from keras_lss.tasks.circuits.netlists.lowering import Gate, Table
from keras_lss.tasks.circuits.netlists.netlist import Netlist
from keras_lss.tasks.circuits.netlists.values import Wires

# Commands that write BLIF, with {} for the one that reads. Yosys comes with its own copy of ABC.
YOSYS = 'yosys -p "{}; synth -flatten -auto-top; async2sync; dffunmap; write_blif out.blif"'
ABC = 'yosys-abc -c "{}; write_blif out.blif"'


def refusal(line: int, cause: str) -> InputError:
    return InputError(f"line {line}: {cause}")


def sequential(line: int, cause: str, command: str) -> InputError:
    return refusal(
        line,
        f"{cause}, so the circuit is sequential, and only combinational ones can be simulated. "
        f"This makes an input and an output of each flip-flop: {command}",
    )


def naturals(line: int, words: Sequence[str], expected: str) -> list[int]:
    digits = "".join(words)
    if not (digits.isascii() and digits.isdigit() and max(map(len, words)) < 100):
        raise refusal(line, f"expected {expected}, found {reprlib.repr(' '.join(words))}")
    return list(map(int, words))


class Wiring:
    def __init__(self, max_nodes: int, file: str) -> None:
        self.max_nodes = max_nodes
        self.file = file  # As it stands in a command that converts it.
        self.nodes = 0  # With wide gates and tables split into gates of two inputs.
        self.gates: list[Gate] = []
        self.tables: dict[str, Table] = {}
        self.driven_at: dict[str, int] = {}
        self.awaited_at: dict[str, int] = {}  # Wires that were read before they were driven.

    def allow(self, line: int, count: int, what: str) -> None:
        """Refuse a count before anything of that size is made. `what` has {} for the count."""
        if count > self.max_nodes:
            limit = f"more than the model's limit of {self.max_nodes:,} nodes"
            raise refusal(line, f"{what.format(f'{count:,}')}, {limit}")

    def drive(self, line: int, wire: str, nodes: int = 1) -> None:
        if wire in self.driven_at:
            first = self.driven_at[wire]
            raise refusal(line, f"the wire {wire!r:.80} is driven twice, first at line {first}")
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
        self.drive(line, output, len(inputs) - 1 if len(inputs) > 2 else 1)
        self.gates.append(Gate(kind, inputs, output))

    def add_table(self, line: int, gate: Gate, table: Table) -> None:
        factors = sum(len(row) - row.count("-") or 2 for row in table.rows)
        negations = sum("0" in cells for cells in zip(*table.rows, strict=True))
        self.read(line, gate.inputs)
        self.drive(line, gate.output, max(1, factors - 1) + negations)
        self.gates.append(gate)
        self.tables[gate.output] = table

    def finish(self, inputs: Sequence[Wires], outputs: Sequence[Wires]) -> Netlist:
        for wire, line in self.awaited_at.items():
            if wire not in self.driven_at:
                cause = "is undefined: no input or gate drives it"
                raise refusal(line, f"the wire {wire!r:.80} {cause}")
        if not any(outputs):
            raise refusal(max(self.driven_at.values(), default=1), "the netlist has no output")
        return Netlist(tuple(filter(None, inputs)), tuple(outputs), self._ordered(), self.tables)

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
