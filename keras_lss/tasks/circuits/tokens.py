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
from keras_lss.tasks.circuits.circuit import ABSENT, OPERATORS, Ints, Signature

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


# A chain of thought: the equations, <START>, a step of working for each node, and <END>.
#
# With x1 = 3, x2 = 4 and x3 = 5, the three forms write a leaf and a sum so:
#
#     authors     x1 = 3 ;        x5 = x1 ADD x2 ADD x3 = 12 ;
#     restated    x1 = 3 = 3 ;    x5 = x1 ADD x2 ADD x3 = 12 ;
#     values      x1 = 3 x1 ;     x5 = x1 3 ADD x2 4 7 ADD x3 5 12 x5 ;


class Numbers(NamedTuple):
    """What a correct working says about each node, each [batch, nodes]."""

    value: Ints
    subtotal: Ints  # Of its first two operands.
    first: Ints  # The values of its operands.
    second: Ints
    third: Ints


def _step(form: str, pieces: Pieces, numbers: Numbers, leaf: np.ndarray) -> list[Ints]:
    """The tokens of each node's working, each [batch, nodes]; PAD where it has none."""
    name, expression, equals, separator = pieces
    if form == "restated":
        return [name, equals, *expression, equals, numbers.value, separator]
    if form == "authors":
        return [name, equals, *expression, equals * ~leaf, numbers.value * ~leaf, separator]
    first, operator, second, last_operator, third = expression
    return [
        *(name, equals, first, numbers.first * ~leaf),
        *(operator, second, *(n * (second != PAD) for n in (numbers.second, numbers.subtotal))),
        *(last_operator, third, *(n * (third != PAD) for n in (numbers.third, numbers.value))),
        *(name, separator),
    ]


def chain_of_thought(
    inputs: Mapping[str, Ints], numbers: Numbers | None, form: str, vocabulary: Vocabulary
) -> Ints:
    """[batch, length], padded at the end. Without `numbers`, padding follows <START>."""
    zeros = Numbers(*[np.zeros_like(inputs["names"])] * len(Numbers._fields))
    equations, working = map(in_sequence, token_slots(inputs, numbers or zeros, form, vocabulary))
    one = np.ones_like(working[:, :1])
    written = np.concatenate([working, END * one], axis=1) * (numbers is not None)
    return padding_last(np.concatenate([equations, START * one, written], axis=1)).astype(np.int32)


def token_slots(
    inputs: Mapping[str, Ints], numbers: Numbers, form: str, vocabulary: Vocabulary
) -> tuple[list[Ints], list[Ints]]:
    """The tokens of each node's equation, and those of its working."""
    pieces, present = pieces_of(inputs, vocabulary), inputs["names"] != ABSENT
    said = Numbers(*(token(vocabulary.first_number, n) * present for n in numbers))
    return pieces.equation, _step(form, pieces, said, inputs["literals"] != ABSENT)


def read_working(written: list[int], nodes: int, vocabulary: Vocabulary) -> Ints:
    """A step gives its last number to its first name. A node that gets none is empty."""
    values, step = np.full(nodes, vocabulary.modulus, np.int32), []
    for word in written:
        if word != SEPARATOR:
            step.append(word)
            continue
        if len(step) > 1 and step[-1] == step[0]:  # The name again.
            step.pop()
        if step:
            node, value = step[0] - vocabulary.first_name, step[-1] - vocabulary.first_number
            if 0 <= node < nodes and 0 <= value < vocabulary.modulus:
                values[node] = value
        step = []
    return values
