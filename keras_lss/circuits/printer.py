"""Circuits as text, in the authors' form."""

from itertools import count, islice

from keras_lss.circuits.circuit import OPERATORS, Circuit
from keras_lss.errors import InputError


def node_names(circuit: Circuit) -> list[str]:
    """A name for every node. Hidden ones take _1, _2, …, skipping any that are in use."""
    taken = set(circuit.names)
    spare = (name for number in count(1) if (name := f"_{number}") not in taken)
    return [*circuit.names, *islice(spare, len(circuit) - len(circuit.names))]


def to_text(circuit: Circuit) -> str:
    """One line that `parse` turns back into `circuit`, with its hidden nodes named."""
    names = node_names(circuit)
    if reserved := [name for name in names if name.upper() in OPERATORS]:
        raise InputError(f"the name {reserved[0]!r} is an operator word in the authors' form")
    equations = []
    for node, parents in circuit.parents().items():
        words = [names[parents[0]] if parents else str(circuit.literals[node])]
        for code, parent in zip(circuit.operators[node].tolist(), parents[1:], strict=False):
            words += [OPERATORS[code], names[parent]]
        equations.append(f"{' '.join(words)} = {names[node]}")
    return " <EQ_SEP> ".join(equations)
