"""Gates, and the nodes that stand for them. No logic is evaluated or simplified here."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from keras_lss.circuits.circuit import ABSENT, MAX_OPERANDS, Circuit, Signature, describe_task
from keras_lss.errors import InputError

# For each gate of any width, the operator that joins all its inputs but the last.
JOINED_BY = {"AND": "AND", "OR": "OR", "XOR": "XOR", "NAND": "AND", "NOR": "OR", "XNOR": "XOR"}
CONSTANTS = ("ZERO", "ONE")


class Gate(NamedTuple):
    """`kind` is AND, OR, XOR, NAND, NOR or XNOR, of two or more inputs; NOT or BUF, of one;
    or ZERO or ONE, of none. A wide NAND is the negation of the whole AND, and so on."""

    kind: str
    inputs: tuple[str, ...]
    output: str


def build_circuit(bits: Mapping[str, int], gates: Sequence[Gate], signature: Signature) -> Circuit:
    """A leaf for each input wire in `bits`, a node for each gate, and then the hidden nodes."""
    codes = _codes(gates, signature)
    names = (*bits, *(gate.output for gate in gates))
    index = {name: node for node, name in enumerate(names)}
    literals = [*bits.values(), *[ABSENT] * len(gates)]
    # Each node's operands, and the codes of the operator that joins them and of the last one.
    named: list[tuple[list[int], int, int]] = [([], ABSENT, ABSENT)] * len(bits)
    hidden: list[tuple[list[int], int, int]] = []
    width = signature.max_operands

    def join(group: list[int], code: int) -> int:
        if len(group) == 1:
            return group[0]
        hidden.append((group, code, code))
        return len(names) + len(hidden) - 1

    for kind, inputs, _ in gates:
        parts = [index[wire] for wire in inputs]
        if kind in JOINED_BY:
            code = codes.get(JOINED_BY[kind], ABSENT)
            while len(parts) > width:  # A balanced tree.
                parts = [join(parts[at : at + width], code) for at in range(0, len(parts), width)]
            named.append((parts, code, codes[kind]))
        elif kind == "NOT":
            named.append((parts * 2, ABSENT, codes["NAND"]))
        else:
            if kind in CONSTANTS:
                literals[len(named)] = CONSTANTS.index(kind)
            named.append((parts, ABSENT, ABSENT))

    operands, operators = [], []
    for parts, code, last in (*named, *hidden):
        operands.append((*parts, *[ABSENT] * (MAX_OPERANDS - len(parts))))
        operators.append((code, last) if len(parts) == MAX_OPERANDS else (last, ABSENT))
    literals += [ABSENT] * len(hidden)
    return Circuit(
        names, np.array(literals), np.array(operands), np.array(operators), 2, signature.words
    )


def _codes(gates: Sequence[Gate], signature: Signature) -> dict[str, int]:
    task = describe_task(signature.modulus, signature.words)
    if signature.modulus != 2 or signature.words is None:
        raise InputError(f"a netlist needs a model of gates, such as boolean, not one for {task}")
    codes = {word.upper(): code for code, word in enumerate(signature.words)}
    needed = {"NAND" if gate.kind == "NOT" else gate.kind for gate in gates} & JOINED_BY.keys()
    needed |= {JOINED_BY[gate.kind] for gate in gates if len(gate.inputs) > 2}
    if missing := sorted(needed - codes.keys()):
        raise InputError(f"the netlist needs {', '.join(missing)}, but the model is for {task}")
    return codes
