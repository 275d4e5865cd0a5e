"""The right answers, for training targets and scores. Solving never imports this."""

import operator
from collections.abc import Mapping
from graphlib import TopologicalSorter
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_lss.circuits.circuit import ABSENT, ADD, MODULUS, MUL, SUB, Circuit, Ints

_FUNCTIONS = {ADD: operator.add, SUB: operator.sub, MUL: operator.mul}


def evaluate(circuit: Circuit) -> Ints:
    """The value of every node, hidden ones included."""
    parents, operators = circuit.parents(), circuit.operators.tolist()
    values = circuit.literals.tolist()
    for node in TopologicalSorter(parents).static_order():
        if parents[node]:
            value, *rest = (values[parent] for parent in parents[node])
            for code, operand in zip(operators[node], rest, strict=False):
                value = _FUNCTIONS[code](value, operand)
            values[node] = value % circuit.modulus
    return np.array(values, np.int32)


def depths(circuit: Circuit) -> Ints:
    """The depth of every node: 0 for a leaf, else one more than its deepest operand."""
    parents = circuit.parents()
    depth = [0] * len(circuit)
    for node in TopologicalSorter(parents).static_order():
        depth[node] = max((depth[parent] + 1 for parent in parents[node]), default=0)
    return np.array(depth, np.int32)


def depth_targets(values: Ints, depths: Ints, iteration: ArrayLike, modulus: int = MODULUS) -> Ints:
    """The true state after `iteration` steps, with `modulus` for empty."""
    return np.where(np.less(depths, iteration), values, modulus).astype(np.int32)


def correct_step(batch: Mapping[str, Any], values: Any, modulus: int, xp: ModuleType = np) -> Any:
    """What one correct iteration makes of `values`, in which `modulus` stands for empty.

    A leaf takes its literal. Any other node is computed from its operands' current
    values, right or wrong, and is empty if one of them is. Its own value plays no part.
    From the empty state, t steps fill exactly the nodes of depth under t.

    `values` is [batch, nodes]; `xp` is `numpy` or `keras.ops`.
    """
    empty = modulus

    def operand(slot: int) -> Any:
        return xp.take_along_axis(values, xp.maximum(batch["operands"][..., slot], 0), axis=1)

    def apply(left: Any, code: Any, right: Any) -> Any:
        result = xp.where(code == ADD, left + right, left * right)
        result = xp.mod(xp.where(code == SUB, left - right, result), modulus)
        result = xp.where(xp.maximum(left, right) == empty, empty, result)
        return xp.where(code == ABSENT, left, result)

    first = xp.where(batch["operands"][..., 0] == ABSENT, empty, operand(0))
    first = xp.where(batch["literals"] == ABSENT, first, batch["literals"])
    partial = apply(first, batch["operators"][..., 0], operand(1))
    return apply(partial, batch["operators"][..., 1], operand(2))
