"""A block for Sudoku, with a small vector for each candidate: a cell and a digit.

A candidate is in four groups of nine: its digit's in its row, in its column and in its box, and
its cell's. It sends a few numbers, and hears from the others of each group:

    u = h + Embed(clue) + nudge
    heard = log Σ exp(W u), over the eight others of each group
    h = norm(h + MLP([u, heard]))

The groups are all that the block knows of Sudoku. Every candidate has the same weights.
"""

from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_lss.core.block import Block, Hooks, Inputs, Training
from keras_lss.core.layers import embed, embedding_table, linear, rms_norm, silu
from keras_lss.core.spec import ModelSpec
from keras_lss.recipe.blocks import CandidateModel
from keras_lss.runtime.backend import Tensor

# The axes of [batch, band, row in the band, stack, column in the stack, digit, width] that each
# group runs along: a row, a column, a box and a cell.
_GROUPS = ((3, 4), (1, 2), (2, 4), (5,))
_LOUDEST = 8.0  # With larger messages, float32 would lose the others when one is taken from a sum.
_SILENCE = 1e-3
_LOGIT_SCALE = 3.0
# The fractional parts of multiples of irrational numbers: spread evenly, and never in step.
_RATES, _PHASES = (np.outer([2**0.5, 3**0.5], np.arange(729) ** 2) % 1).astype(np.float32)


class Prepared(NamedTuple):
    clues: Tensor  # [batch, 729, width]: whether the cell is blank, has this digit, or another.
    nudges: Tensor  # [batch, 729, 1]


class CandidateBlock(Block):
    def __init__(self, spec: ModelSpec[Any, CandidateModel], **kwargs: Any) -> None:
        super().__init__(spec, **kwargs)
        sizes, self.width = spec.architecture, spec.hidden_dim // 9
        heard_dim = self.width + len(_GROUPS) * sizes.message_dim
        self.clues = embedding_table(self, "clue", 3, self.width)
        self.bias = self.add_weight((sizes.mlp_dim,), "zeros", name="bias")
        self.message = linear(self.width, sizes.message_dim, "message")
        self.gate = linear(heard_dim, sizes.mlp_dim, "gate")
        self.up = linear(heard_dim, sizes.mlp_dim, "up")
        self.down = linear(sizes.mlp_dim, self.width, "down", gain=0.5)

    def prepare(self, inputs: Inputs, training: Training | None) -> Prepared:
        clues = ops.reshape(inputs["x"], (-1, 81, 1))
        kinds = ops.where(clues == 0, 0, ops.where(clues == np.arange(1, 10, dtype="int32"), 1, 2))
        return Prepared(embed(self.clues, ops.reshape(kinds, (-1, 729))), ops.zeros((1, 1, 1)))

    def at_iteration(self, prepared: Prepared, number: Tensor) -> Prepared:
        """The nudge is a slow wave on each candidate's score, the same for every puzzle.

        On a hard puzzle the state settles near a wrong grid. The waves tip it towards others,
        and are too weak to move it from the right one. They fade in over their first period.
        """
        periods = ops.cast(number, "float32")[:, None] / self.spec.architecture.nudge_period
        waves = ops.sin(2 * np.pi * ops.mod(periods * (0.5 + _RATES) + _PHASES, 1.0))
        nudges = self.spec.architecture.nudge * ops.minimum(periods, 1.0) * waves
        return prepared._replace(nudges=nudges[..., None])

    def iterate(
        self, prepared: Prepared, state: Tensor, training: Training | None, hooks: Hooks
    ) -> Tensor:
        def hooked(name: str, x: Tensor) -> Tensor:
            """Hooks see [batch, 9, 9, digit, width]. Plain matrices are faster in between."""
            if name not in hooks:
                return x
            width = x.shape[-1]
            return ops.reshape(hooks(name, ops.reshape(x, (-1, 9, 9, 9, width))), (-1, width))

        added = ops.cast(prepared.clues, "float32")
        if training is None:  # A model that is trained with the nudges learns to cancel them.
            added += prepared.nudges * ops.one_hot(0, self.width)
        hidden = ops.reshape(state, (-1, self.width))
        own = hidden + ops.cast(ops.reshape(added, (-1, self.width)), hidden.dtype)
        messages = hooked("messages", ops.cast(self.message(own), "float32"))
        heard = ops.concatenate([own, *_from_the_others(messages)], axis=-1)
        neurons = hooked("neurons", silu(self.gate(heard) + self.bias) * self.up(heard))
        hidden = rms_norm(hidden + ops.cast(self.down(neurons), hidden.dtype))
        return ops.reshape(hidden, (-1, 9, 9, self.spec.hidden_dim))

    @property
    def activation_names(self) -> list[str]:
        return ["messages", "neurons"]

    def make_head(self) -> keras.layers.Layer:
        confidence = self.spec.architecture.confidence
        return CandidateHead(confidence, name="candidate_head", dtype="float32")


class CandidateHead(keras.layers.Layer):
    """A digit's logit is the first number of its candidate, which is called its score.

    `empty` gets the largest logit unless one digit has a probability above `confidence`.
    """

    def __init__(self, confidence: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.confidence = confidence
        self.built = True

    def call(self, hidden: Tensor) -> Tensor:
        digits = _LOGIT_SCALE * hidden[..., :: hidden.shape[-1] // 9]
        empty = ops.logsumexp(digits, axis=-1, keepdims=True) + float(np.log(self.confidence))
        return ops.concatenate([digits, empty], axis=-1)


def _from_the_others(messages: Tensor) -> list[Tensor]:
    """[batch · 729, width] -> the same, for each group: a soft maximum over its other members."""
    width = messages.shape[-1]
    sent = ops.exp(_LOUDEST * ops.tanh(2 * messages / _LOUDEST))
    sent = ops.reshape(sent, (-1, 3, 3, 3, 3, 9, width))
    others = [ops.relu(ops.sum(sent, axes, keepdims=True) - sent) for axes in _GROUPS]
    return [ops.reshape(ops.log(total + _SILENCE) / 2, (-1, width)) for total in others]
