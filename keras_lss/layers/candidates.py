"""A block for Sudoku, with a small vector for each candidate: a cell and a digit.

A candidate is in four groups of nine: its digit's in its row, in its column and in its box, and
its cell's. It sends a few numbers, and hears from the others of each group:

    u = h + Embed(clue) + nudge
    heard = log Σ exp(W u), over the eight others of each group
    h = norm(h + MLP([u, heard]))

The groups are all that the block knows of Sudoku. Every candidate has the same weights.
"""

import keras
import numpy as np
from keras import ops

from keras_lss.layers.basics import NO_HOOKS, Hooks, Shape, linear, rms_norm, serializable, silu
from keras_lss.layers.local import CellEmbedding
from keras_lss.runtime.backend import Tensor

# The axes of [batch, band, row in the band, stack, column in the stack, digit, width] that each
# group runs along: a row, a column, a box and a cell.
_GROUPS = ((3, 4), (1, 2), (2, 4), (5,))
# With larger messages, float32 would lose the others when one is taken from a sum.
MESSAGE_CLIP = 8.0
EPSILON = 1e-3
_LOGIT_SCALE = 3.0
# The fractional parts of multiples of irrational numbers: spread evenly, and never in step.
_RATES, _PHASES = (np.outer([2**0.5, 3**0.5], np.arange(729) ** 2) % 1).astype(np.float32)


@serializable
class ClueEmbedding(CellEmbedding):
    """Embeds, for each candidate, whether its cell is blank, has its digit, or has another."""

    def call(self, x: Tensor) -> Tensor:
        clues = x[..., None]
        kinds = ops.where(clues == 0, 0, ops.where(clues == np.arange(1, 10, dtype="int32"), 1, 2))
        return ops.reshape(super().call(kinds), (-1, 9, 9, 9 * self.hidden_dim))


@serializable
class CandidateBlock(keras.layers.Layer):
    """The block of `sudoku`. `nudge` is the height of the waves that `_nudges` describes."""

    handles_padding = True
    activation_names = ("messages", "neurons")

    def __init__(
        self,
        message_dim: int = 4,
        mlp_dim: int = 48,
        nudge: float = 0.4,
        nudge_period: int = 128,
        **kwargs: object,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.message_dim, self.mlp_dim = message_dim, mlp_dim
        self.nudge, self.nudge_period = nudge, nudge_period

    def build(self, state_shape: Shape) -> None:
        self.width = state_shape[-1] // 9
        heard_dim = self.width + len(_GROUPS) * self.message_dim
        self.bias = self.add_weight((self.mlp_dim,), "zeros", name="bias")
        self.message = linear(self.width, self.message_dim, "message")
        self.gate = linear(heard_dim, self.mlp_dim, "gate")
        self.up = linear(heard_dim, self.mlp_dim, "up")
        self.down = linear(self.mlp_dim, self.width, "down", gain=0.5)

    def _nudges(self, iteration: Tensor) -> Tensor:
        """[batch, 729, 1]: a slow wave on each candidate's score, the same for every puzzle.

        On a hard puzzle the state settles near a wrong grid. The waves tip it towards others,
        and are too weak to move it from the right one. They fade in over their first period.
        """
        periods = ops.cast(iteration, "float32")[:, None] / self.nudge_period
        waves = ops.sin(2 * np.pi * ops.mod(periods * (0.5 + _RATES) + _PHASES, 1.0))
        return (self.nudge * ops.minimum(periods, 1.0) * waves)[..., None]

    def call(
        self,
        state: Tensor,
        embedded: Tensor,
        iteration: Tensor | None = None,
        training: bool = False,
        hooks: Hooks = NO_HOOKS,
    ) -> Tensor:
        def hooked(name: str, x: Tensor) -> Tensor:
            """Hooks see [batch, 9, 9, digit, width]. Plain matrices are faster in between."""
            if name not in hooks:
                return x
            width = x.shape[-1]
            return ops.reshape(hooks(name, ops.reshape(x, (-1, 9, 9, 9, width))), (-1, width))

        added = ops.reshape(embedded, (-1, 729, self.width))
        if not training and iteration is not None:  # In training it would learn to cancel them.
            added += self._nudges(iteration) * ops.one_hot(0, self.width)
        hidden = ops.reshape(state, (-1, self.width))
        own = hidden + ops.cast(ops.reshape(added, (-1, self.width)), hidden.dtype)
        messages = hooked("messages", ops.cast(self.message(own), "float32"))
        heard = ops.concatenate([own, *_from_the_others(messages)], axis=-1)
        neurons = hooked("neurons", silu(self.gate(heard) + self.bias) * self.up(heard))
        hidden = rms_norm(hidden + ops.cast(self.down(neurons), hidden.dtype))
        return ops.reshape(hidden, (-1, 9, 9, 9 * self.width))


@serializable
class CandidateHead(keras.layers.Layer):
    """A digit's logit is the first number of its candidate, which is called its score.

    `empty` gets the largest logit unless one digit has a probability above `confidence`.
    """

    modulus = 9

    def __init__(self, confidence: float = 0.9, **kwargs: object) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.confidence = confidence
        self.built = True

    def call(self, hidden: Tensor) -> Tensor:
        digits = _LOGIT_SCALE * hidden[..., :: hidden.shape[-1] // 9]
        empty = ops.logsumexp(digits, axis=-1, keepdims=True) + float(np.log(self.confidence))
        return ops.concatenate([digits, empty], axis=-1)


def _from_the_others(messages: Tensor) -> list[Tensor]:
    """[batch · 729, width] -> the same, for each group: a soft maximum over its other members."""
    width = messages.shape[-1]
    sent = ops.exp(MESSAGE_CLIP * ops.tanh(2 * messages / MESSAGE_CLIP))
    sent = ops.reshape(sent, (-1, 3, 3, 3, 3, 9, width))
    others = [ops.relu(ops.sum(sent, axes, keepdims=True) - sent) for axes in _GROUPS]
    return [ops.reshape(ops.log(total + EPSILON) / 2, (-1, width)) for total in others]
