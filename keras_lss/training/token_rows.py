"""Examples for the chain of thought: each circuit with its correct working, as rows of tokens."""

import numpy as np

from keras_lss.circuits.circuit import ABSENT, Batch, Ints
from keras_lss.encodings.inputs import INPUT_FIELDS
from keras_lss.encodings.tokens import PAD, Vocabulary
from keras_lss.encodings.working import Numbers, chain_of_thought, token_counts
from keras_lss.recipe.settings import Examples
from keras_lss.tasks.task import Task

_FEWEST_TOKENS_A_NODE = 8


def circuits_to_fill(examples: Examples, usual_nodes: int) -> int:
    """With `row_length`, `circuits` counts rows, and each row needs several circuits."""
    if not examples.row_length:
        return examples.circuits
    return examples.circuits * (2 + examples.row_length // (_FEWEST_TOKENS_A_NODE * usual_nodes))


def token_rows(batch: Batch, task: Task, form: str, examples: Examples) -> Ints:
    """A row for each circuit; or with `row_length`, circuits one after another in each row.

    The last circuit of a row is cut to as many of its first nodes as fit, which is a circuit too.
    """
    vocabulary, numbers = Vocabulary.of(task.signature), _numbers(batch, task)
    if not examples.row_length:
        return chain_of_thought(batch, numbers, form, vocabulary)

    length, rows = examples.row_length + 1, examples.circuits  # The last token is only a target.
    costs = 2 + np.cumsum(token_counts(batch, numbers, form, vocabulary), axis=1)  # <START>, <END>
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


def _numbers(batch: Batch, task: Task) -> Numbers:
    answers, operands = np.minimum(batch["answers"], task.modulus - 1), batch["operands"]
    first, second, third = (
        np.take_along_axis(answers, np.maximum(operands[..., slot], 0), axis=1) for slot in range(3)
    )
    subtotal = task.apply(first, np.maximum(batch["operators"][..., 0], 0), second)
    return Numbers(answers, np.where(operands[..., 1] == ABSENT, 0, subtotal), first, second, third)
