"""The order in which a causal model reads a circuit."""

import numpy as np

from keras_lss.circuits.circuit import ABSENT, Circuit
from keras_lss.circuits.printer import node_names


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
