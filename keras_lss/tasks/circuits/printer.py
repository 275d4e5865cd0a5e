"""A circuit as it is written: names for its hidden nodes, their order, and its text."""

from itertools import count, islice

import numpy as np

from keras_lss.errors import InputError
from keras_lss.tasks.circuits.circuit import ABSENT, Circuit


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
