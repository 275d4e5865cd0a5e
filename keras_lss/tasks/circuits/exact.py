"""The right answers, for training targets and scores. Solving never imports this."""

import operator
from collections.abc import Callable, Sequence

import numpy as np

from keras_lss.errors import InputError
from keras_lss.tasks.circuits.circuit import ABSENT, Circuit, Ints, topological_order

Function = Callable[[int, int], int]

ARITHMETIC: tuple[Function, ...] = (operator.add, operator.sub, operator.mul)


def evaluate(circuit: Circuit) -> Ints:
    """The value of every node of an arithmetic circuit, hidden ones included."""
    if circuit.words:
        raise InputError(
            f"the circuit's operators ({', '.join(circuit.words)}) are defined by a task's "
            "tables; use that task's `evaluate`, as in model.task.evaluate(circuit)"
        )
    return evaluate_with(ARITHMETIC, circuit)


def evaluate_with(functions: Sequence[Function], circuit: Circuit) -> Ints:
    """`functions` holds the meaning of each operator code."""
    operands, operators = circuit.operands.tolist(), circuit.operators.tolist()
    values = circuit.literals.tolist()
    for node in topological_order(circuit):
        first, *rest = operands[node]
        if first != ABSENT:
            value = values[first]
            for code, operand in zip(operators[node], rest, strict=True):
                if code != ABSENT:
                    value = functions[code](value, values[operand])
            values[node] = value % circuit.modulus
    return np.array(values, np.int32)


def depths(circuit: Circuit) -> Ints:
    """The depth of every node: 0 for a leaf, else one more than its deepest operand."""
    operands = circuit.operands.tolist()
    depth = [-1] * (len(circuit) + 1)  # The last entry serves the absent operand, −1.
    for node in topological_order(circuit):
        first, second, third = operands[node]
        depth[node] = 1 + max(depth[first], depth[second], depth[third])
    return np.array(depth[:-1], np.int32)
