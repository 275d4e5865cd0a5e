"""A chain of thought: the equations, <START>, a step of working for each node, and <END>.

With x1 = 3, x2 = 4 and x3 = 5, the three forms write a leaf and a sum so:

    authors     x1 = 3 ;        x5 = x1 ADD x2 ADD x3 = 12 ;
    restated    x1 = 3 = 3 ;    x5 = x1 ADD x2 ADD x3 = 12 ;
    values      x1 = 3 x1 ;     x5 = x1 3 ADD x2 4 7 ADD x3 5 12 x5 ;
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from keras_lss.tasks.circuits.circuit import ABSENT, Batch, Ints
from keras_lss.tasks.circuits.inputs import INPUT_FIELDS
from keras_lss.tasks.circuits.tokens import (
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
    equations, working = map(in_sequence, _slots(inputs, numbers or zeros, form, vocabulary))
    one = np.ones_like(working[:, :1])
    written = np.concatenate([working, END * one], axis=1) * (numbers is not None)
    return padding_last(np.concatenate([equations, START * one, written], axis=1)).astype(np.int32)


def _slots(
    inputs: Mapping[str, Ints], numbers: Numbers, form: str, vocabulary: Vocabulary
) -> tuple[list[Ints], list[Ints]]:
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


def token_rows(batch: Batch, task: Any, form: str, examples: Any) -> Ints:
    """A row for each circuit; or with `row_length`, circuits one after another in each row.

    The last circuit of a row is cut to as many of its first nodes as fit, which is a circuit too.
    """
    vocabulary, numbers = Vocabulary.of(task.signature), _numbers(batch, task)
    if not examples.row_length:
        return chain_of_thought(batch, numbers, form, vocabulary)

    length, rows = examples.row_length + 1, examples.circuits  # The last token is only a target.
    equations, working = _slots(batch, numbers, form, vocabulary)
    counts = np.count_nonzero([*equations, *working], axis=0)  # [batch, nodes]
    costs = 2 + np.cumsum(counts, axis=1)  # With <START> and <END>.
    kept, room = np.zeros(costs.shape, bool), np.full(rows, length)
    for index, cost in enumerate(costs):
        kept[index] = cost <= room[index % rows]
        room[index % rows] -= cost[kept[index]].max(initial=0)

    cut = {
        field: np.where(kept.reshape(*kept.shape, *[1] * (batch[field].ndim - 2)), batch[field], -1)
        for field in INPUT_FIELDS
    }
    written = chain_of_thought(cut, numbers, form, vocabulary) * kept[:, :1]
    packed = np.full((rows, length), PAD, np.int32)
    for row, tokens in enumerate(written[start::rows].ravel() for start in range(rows)):
        packed[row, : np.count_nonzero(tokens)] = tokens[tokens != PAD]
    return packed


def _numbers(batch: Batch, task: Any) -> Numbers:
    answers, operands = np.minimum(batch["values"], task.modulus - 1), batch["operands"]
    first, second, third = (
        np.take_along_axis(answers, np.maximum(operands[..., slot], 0), axis=1) for slot in range(3)
    )
    subtotal = task.apply(first, np.maximum(batch["operators"][..., 0], 0), second)
    return Numbers(answers, np.where(operands[..., 1] == ABSENT, 0, subtotal), first, second, third)
