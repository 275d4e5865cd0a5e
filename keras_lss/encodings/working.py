"""A chain of thought: the equations, <START>, a step of working for each node, and <END>.

With x1 = 3, x2 = 4 and x3 = 5, the three forms write a leaf and a sum so:

    authors     x1 = 3 ;        x5 = x1 ADD x2 ADD x3 = 12 ;
    restated    x1 = 3 = 3 ;    x5 = x1 ADD x2 ADD x3 = 12 ;
    values      x1 = 3 x1 ;     x5 = x1 3 ADD x2 4 7 ADD x3 5 12 x5 ;
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from keras_lss.circuits.circuit import ABSENT, Ints
from keras_lss.encodings.tokens import (
    END,
    PAD,
    SEPARATOR,
    START,
    Pieces,
    Vocabulary,
    in_sequence,
    padding_last,
    pieces_of,
    token,
)


class Numbers(NamedTuple):
    """What a correct working says about each node, each [batch, nodes]."""

    value: Ints
    subtotal: Ints  # Of its first two operands.
    first: Ints  # The values of its operands.
    second: Ints
    third: Ints


def _restated(pieces: Pieces, numbers: Numbers, leaf: np.ndarray) -> list[Ints]:
    name, expression, equals, separator = pieces
    return [name, equals, *expression, equals, numbers.value, separator]


def _authors(pieces: Pieces, numbers: Numbers, leaf: np.ndarray) -> list[Ints]:
    name, expression, equals, separator = pieces
    return [name, equals, *expression, equals * ~leaf, numbers.value * ~leaf, separator]


def _values(pieces: Pieces, numbers: Numbers, leaf: np.ndarray) -> list[Ints]:
    name, (first, operator, second, last_operator, third), equals, separator = pieces
    return [
        *(name, equals, first, numbers.first * ~leaf),
        *(operator, second, *(n * (second != PAD) for n in (numbers.second, numbers.subtotal))),
        *(last_operator, third, *(n * (third != PAD) for n in (numbers.third, numbers.value))),
        *(name, separator),
    ]


_FORMS: dict[str, Callable[[Pieces, Numbers, np.ndarray], list[Ints]]] = {
    "authors": _authors,
    "restated": _restated,
    "values": _values,
}


def chain_of_thought(
    inputs: Mapping[str, Ints], numbers: Numbers | None, form: str, vocabulary: Vocabulary
) -> Ints:
    """[batch, length], padded at the end. Without `numbers`, padding follows <START>."""
    zeros = Numbers(*[np.zeros_like(inputs["names"])] * len(Numbers._fields))
    equations, working = map(in_sequence, _slots(inputs, numbers or zeros, form, vocabulary))
    one = np.ones_like(working[:, :1])
    written = np.concatenate([working, END * one], axis=1) * (numbers is not None)
    return padding_last(np.concatenate([equations, START * one, written], axis=1)).astype(np.int32)


def token_counts(
    inputs: Mapping[str, Ints], numbers: Numbers, form: str, vocabulary: Vocabulary
) -> np.ndarray:
    """[batch, nodes]: the tokens of each node's equation and working."""
    equations, working = _slots(inputs, numbers, form, vocabulary)
    return np.count_nonzero([*equations, *working], axis=0)


def _slots(
    inputs: Mapping[str, Ints], numbers: Numbers, form: str, vocabulary: Vocabulary
) -> tuple[list[Ints], list[Ints]]:
    pieces, present = pieces_of(inputs, vocabulary), inputs["names"] != ABSENT
    said = Numbers(*(token(vocabulary.first_number, n) * present for n in numbers))
    return pieces.equation, _FORMS[form](pieces, said, inputs["literals"] != ABSENT)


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
