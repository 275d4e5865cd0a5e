"""Circuits as the authors' token sequences:  7 = x_1 <EQ_SEP> x_1 ADD x_1 = x_2 <EQ_SEP>

`inputs` is a model's input, and `xp` is `numpy` or `keras.ops`. Sequences have room for
three operands in every equation, with the padding at the end.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple, Self

import numpy as np

from keras_lss.tasks.base import Array
from keras_lss.tasks.circuits.circuit import ABSENT, OPERATORS, Signature

PAD, EQUALS, SEPARATOR, START, END, FIRST_OPERATOR = range(6)
EQUATION_TOKENS = 8  # At most.


@dataclass(frozen=True)
class Vocabulary:
    """The five marks above, the operators, the numbers, and then the names."""

    modulus: int
    operators: int = len(OPERATORS)

    @classmethod
    def of(cls, signature: Signature) -> Self:
        return cls(signature.modulus, len(signature.words or OPERATORS))

    @property
    def first_number(self) -> int:
        return FIRST_OPERATOR + self.operators

    @property
    def first_name(self) -> int:
        return self.first_number + self.modulus


class Pieces(NamedTuple):
    """The tokens of each equation, each [batch, nodes]; PAD where it has none."""

    name: Array
    expression: list[Array]  # A literal or an operand, then operator, operand, operator, operand.
    equals: Array
    separator: Array

    @property
    def equation(self) -> list[Array]:
        return [*self.expression, self.equals, self.name, self.separator]


def pieces_of(inputs: Mapping[str, Array], vocabulary: Vocabulary, xp: ModuleType = np) -> Pieces:
    name = token(vocabulary.first_name, inputs["names"], xp)
    operands = token(vocabulary.first_name, inputs["operand_names"], xp)
    operators = token(FIRST_OPERATOR, inputs["operators"], xp)
    literal = token(vocabulary.first_number, inputs["literals"], xp)
    first = operands[..., 0] + literal  # One of them is PAD.
    expression = [first, operators[..., 0], operands[..., 1], operators[..., 1], operands[..., 2]]
    present = xp.minimum(name, 1)
    return Pieces(name, expression, EQUALS * present, SEPARATOR * present)


def equation_tokens(
    inputs: Mapping[str, Array], vocabulary: Vocabulary, xp: ModuleType = np
) -> tuple[Array, Array]:
    """The tokens [batch, 8 × nodes], and where each node's name is defined [batch, nodes]."""
    slots = pieces_of(inputs, vocabulary, xp).equation
    lengths = sum(xp.minimum(slot, 1) for slot in slots)
    defined_at = xp.where(inputs["names"] == ABSENT, ABSENT, xp.cumsum(lengths, axis=1) - 2)
    return padding_last(in_sequence(slots, xp), xp), defined_at


def token(first: int, indices: Array, xp: ModuleType = np) -> Array:
    return xp.where(indices == ABSENT, PAD, first + indices)


def in_sequence(slots: Sequence[Array], xp: ModuleType = np) -> Array:
    """Each node's `slots`, one node after another."""
    batch, nodes = xp.shape(slots[0])
    return xp.reshape(xp.stack(slots, axis=-1), (batch, nodes * len(slots)))


def padding_last(tokens: Array, xp: ModuleType = np) -> Array:
    places = xp.cumsum(xp.ones_like(tokens), axis=1)
    order = xp.argsort(xp.where(tokens == PAD, places + places[:, -1:], places), axis=1)
    return xp.take_along_axis(tokens, order, axis=1)
