"""Circuits as text, in the authors' form."""

from itertools import count, islice

from keras_lss.circuits.circuit import OPERATORS, Circuit
from keras_lss.errors import InputError


def to_text(circuit: Circuit) -> str:
    """One line that `parse` turns back into `circuit`. Hidden nodes get names: _1, _2, …"""
    taken = set(circuit.names)
    if reserved := sorted(name for name in taken if name.upper() in OPERATORS):
        raise InputError(f"the name {reserved[0]!r} is an operator word in the authors' form")
    spare = (name for number in count(1) if (name := f"_{number}") not in taken)
    names = [*circuit.names, *islice(spare, len(circuit) - len(circuit.names))]

    equations = []
    for node, parents in circuit.parents().items():
        words = [names[parents[0]] if parents else str(circuit.literals[node])]
        for code, parent in zip(circuit.operators[node].tolist(), parents[1:], strict=False):
            words += [OPERATORS[code], names[parent]]
        equations.append(f"{' '.join(words)} = {names[node]}")
    return " <EQ_SEP> ".join(equations)
