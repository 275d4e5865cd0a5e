"""Circuits as token sequences: the authors' layout, and the chain of thought that may follow.

    7 = x_1 <EQ_SEP> x_1 ADD x_1 = x_2 <EQ_SEP>
    <START> x_1 = 7 = 7 <EQ_SEP> x_2 = x_1 ADD x_1 = 14 <EQ_SEP> <END>

`inputs` is a model's input, and `xp` is `numpy` or `keras.ops`. Sequences have room for
three operands in every equation, with the padding at the end.
"""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from keras_lss.circuits.circuit import ABSENT, OPERATORS, Ints

# The vocabulary: these five, the operators, the numbers, and then the names.
PAD, EQUALS, SEPARATOR, START, END, FIRST_OPERATOR = range(6)
FIRST_NUMBER = FIRST_OPERATOR + len(OPERATORS)

EQUATION_TOKENS = 8
THOUGHT_TOKENS = 10


def equation_tokens(
    inputs: Mapping[str, Any], modulus: int, xp: ModuleType = np
) -> tuple[Any, Any]:
    """The tokens [batch, 8 × nodes], and where each node's name is defined [batch, nodes]."""
    slots = _equations(inputs, modulus, xp)
    lengths = xp.sum(xp.where(slots == PAD, 0, 1), axis=-1)
    defined_at = xp.where(inputs["names"] == ABSENT, ABSENT, xp.cumsum(lengths, axis=1) - 2)
    return _packed(_flat(slots, xp), xp), defined_at


def chain_of_thought(
    inputs: Mapping[str, Any], answers: Any | None, modulus: int, xp: ModuleType = np
) -> Any:
    """The equations, <START>, the working and <END>; without `answers`, only room for those two."""
    equations = _flat(_equations(inputs, modulus, xp), xp)
    one = xp.ones_like(equations[:, :1])
    name, expression, equals, separator = _pieces(inputs, modulus, xp)
    value = _token(FIRST_NUMBER, inputs["literals"] if answers is None else answers, xp)
    value = xp.where(name == PAD, PAD, value)
    working = _flat(xp.stack([name, equals, *expression, equals, value, separator], -1), xp)
    written = xp.concatenate([working, END * one], axis=1)
    written = xp.zeros_like(written) if answers is None else written
    return _packed(xp.concatenate([equations, START * one, written], axis=1), xp)


def read_working(written: list[int], nodes: int, modulus: int) -> Ints:
    """The value that each name is given, or `modulus` where the working gives it none."""
    values, step = np.full(nodes, modulus, np.int32), []
    for token in written:
        if token != SEPARATOR:
            step.append(token - FIRST_NUMBER)
            continue
        if step and 0 <= step[0] - modulus < nodes and 0 <= step[-1] < modulus:
            values[step[0] - modulus] = step[-1]
        step = []
    return values


def _equations(inputs: Mapping[str, Any], modulus: int, xp: ModuleType) -> Any:
    name, expression, equals, separator = _pieces(inputs, modulus, xp)
    return xp.stack([*expression, equals, name, separator], axis=-1)


def _pieces(
    inputs: Mapping[str, Any], modulus: int, xp: ModuleType
) -> tuple[Any, list[Any], Any, Any]:
    """Each [batch, nodes]: the name, five tokens of its expression, `=` and the separator."""
    name = _token(FIRST_NUMBER + modulus, inputs["names"], xp)
    operands = _token(FIRST_NUMBER + modulus, inputs["operand_names"], xp)
    operators = _token(FIRST_OPERATOR, inputs["operators"], xp)
    first = operands[..., 0] + _token(FIRST_NUMBER, inputs["literals"], xp)  # One of them is PAD.
    expression = [first, operators[..., 0], operands[..., 1], operators[..., 1], operands[..., 2]]
    present = xp.minimum(name, 1)
    return name, expression, EQUALS * present, SEPARATOR * present


def _token(first: int, indices: Any, xp: ModuleType) -> Any:
    return xp.where(indices == ABSENT, PAD, first + indices)


def _flat(slots: Any, xp: ModuleType) -> Any:
    batch, nodes, width = xp.shape(slots)
    return xp.reshape(slots, (batch, nodes * width))


def _packed(tokens: Any, xp: ModuleType) -> Any:
    """Move the padding to the end of each row."""
    places = xp.cumsum(xp.ones_like(tokens), axis=1)
    order = xp.argsort(xp.where(tokens == PAD, places + places[:, -1:], places), axis=1)
    return xp.take_along_axis(tokens, order, axis=1)
