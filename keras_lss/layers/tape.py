"""A block for algorithms on sequences: each cell of a tape reads its neighbours, and moves symbols.

    a = relu(W [left, own, right, nearest message from the left, and from the right] + Embed(x))
    hidden = gain · (p₁ · left + p₂ · own + p₃ · right + p₄ · tanh(C a)),      p = softmax(G a)

The channels form a few tracks, and each track has its own p. So one step can shift a symbol along
a track, swap it, keep it or write a new one. A cell may also speak on each message channel, and
every cell hears the nearest one that does. Nothing depends on where a cell is, or on the length.

The first state is an embedding of the input. Before training, a third of the tracks lean
to each of left, own and right.
"""

from functools import reduce

import keras
import numpy as np
from keras import ops

from keras_lss.errors import InputError
from keras_lss.layers.basics import (
    NO_HOOKS,
    Hooks,
    Shape,
    linear,
    serializable,
    straight_through_round,
)
from keras_lss.layers.local import CellEmbedding
from keras_lss.runtime.backend import Tensor, while_loop

_GAIN = 1.05  # So that a symbol which is nearly kept does not fade.


@serializable
class TapeEmbedding(CellEmbedding):
    """Gives a `TapeBlock` its first state, and what its neurons are told at every iteration.

    Args:
        input_dim: How many symbols there are.
        hidden_dim: The width of the state.
        mlp_dim: The block's neurons.
    """

    def __init__(
        self, input_dim: int, hidden_dim: int, mlp_dim: int = 128, **kwargs: object
    ) -> None:
        super().__init__(input_dim, hidden_dim + mlp_dim, **kwargs)
        self.state_dim = hidden_dim

    def call(self, x: Tensor) -> dict[str, Tensor]:
        start, recalled = ops.split(super().call(x), [self.state_dim], axis=-1)
        return {"embedded": 1.4 * recalled, "start": start}


@serializable
class TapeBlock(keras.layers.Layer):
    """The block of `sequences`. It goes with a `TapeEmbedding` and a `SymbolAnchor`.

    Args:
        tracks: How many groups of channels move apart. They must divide the width.
        message_dim: The channels on which a cell can speak, in each direction.
        mlp_dim: The neurons.
        rounds: Whether the choice to speak is rounded as the state is. Otherwise a message
            fades over a long way.
    """

    handles_padding = True
    activation_names = ("messages", "neurons")

    def __init__(
        self,
        tracks: int = 8,
        message_dim: int = 8,
        mlp_dim: int = 128,
        rounds: bool = True,
        **kwargs: object,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.tracks, self.rounds = tracks, rounds
        self.message_dim, self.mlp_dim = message_dim, mlp_dim

    def build(self, state_shape: Shape) -> None:
        width, tracks = state_shape[-1], self.tracks
        if len(state_shape) != 3:
            raise InputError("the tape block needs a sequence; for a grid, use the local block")
        self.speak = linear(width, 4 * self.message_dim, "speak")
        self.up = linear(3 * width + 2 * self.message_dim, self.mlp_dim, "up", gain=1.4)
        self.down = linear(self.mlp_dim, width + 4 * tracks, "down", gain=0.25)
        leanings = np.zeros((4, tracks), np.float32)
        leanings[np.arange(tracks) % 3, np.arange(tracks)], leanings[3] = 2.0, 1.0
        start = keras.initializers.Constant(np.r_[np.zeros(width), leanings.ravel()])
        self.speak_bias = self.add_weight((self.speak.units,), "zeros", name="speak_bias")
        self.down_bias = self.add_weight((self.down.units,), start, name="down_bias")

    def call(
        self,
        state: Tensor,
        embedded: Tensor,
        mask: Tensor,
        rounding: Tensor = 1.0,
        hooks: Hooks = NO_HOOKS,
    ) -> Tensor:
        embedding, present = ops.cast(embedded, self.compute_dtype), mask[..., None]
        own, width = ops.where(present, state, 0.0), state.shape[-1]
        beside = ops.pad(own, [(0, 0), (1, 1), (0, 0)])
        left, right = beside[:, :-2], beside[:, 2:]
        heard = hooks("messages", self._messages(own, present, rounding))
        around = ops.concatenate([left, own, right, heard], axis=-1)
        neurons = hooks("neurons", ops.relu(self.up(around) + embedding))
        out = ops.cast(self.down(neurons), "float32") + ops.cast(self.down_bias, "float32")
        new, *logits = ops.split(out, [width + way * self.tracks for way in range(4)], axis=-1)
        top = ops.stop_gradient(reduce(ops.maximum, logits))
        odds = [ops.exp(each - top) for each in logits]
        scale, sources = _GAIN / sum(odds), (left, own, right, ops.tanh(new))
        shares = (ops.tile(each * scale, (1, 1, width // self.tracks)) for each in odds)
        return sum(share * source for share, source in zip(shares, sources, strict=True))

    def _messages(self, own: Tensor, present: Tensor, rounding: Tensor) -> Tensor:
        """heard[i + 1] = speaks[i] · word[i] + (1 − speaks[i]) · heard[i]"""
        out = ops.cast(self.speak(own), "float32") + ops.cast(self.speak_bias, "float32")
        wish, words = ops.split(out, 2, axis=-1)
        speaks = ops.where(present, ops.clip(1.2 * ops.sigmoid(2 * wish) - 0.1, 0.0, 1.0), 0.0)
        if self.rounds:
            speaks = straight_through_round(speaks, rounding)
        heard = linear_scan(_half_flipped(1 - speaks), _half_flipped(speaks * ops.tanh(words)))
        return _half_flipped(heard)


def _half_flipped(x: Tensor) -> Tensor:
    """Half of the channels run leftwards."""
    rightwards, leftwards = ops.split(x, 2, axis=-1)
    return ops.concatenate([rightwards, ops.flip(leftwards, 1)], axis=-1)


@ops.custom_gradient
def linear_scan(kept: Tensor, added: Tensor) -> Tensor:
    """y[0] = 0 and y[i + 1] = kept[i] · y[i] + added[i], along axis 1 of [batch, length, width].

    Its gradient is the same scan backwards, so none of the passes has to be stored.
    """
    result = _scanned(kept, added, backwards=False)

    def gradients(*arguments: Tensor, upstream: Tensor = None) -> tuple[Tensor, Tensor]:
        of_added = _scanned(kept, arguments[0] if upstream is None else upstream, backwards=True)
        return of_added * result, of_added

    return result, gradients


def _scanned(kept: Tensor, added: Tensor, backwards: bool) -> Tensor:
    """Each pass doubles how far back a position has heard from."""
    length = ops.shape(kept)[1]

    def moved(x: Tensor, by: Tensor) -> Tensor:
        if backwards:
            return ops.pad(x[:, by:], [(0, 0), (0, by), (0, 0)])
        return ops.pad(x[:, : length - by], [(0, 0), (by, 0), (0, 0)])

    def double(carry: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        by, kept, added = carry
        return 2 * by, kept * moved(kept, by), added + kept * moved(added, by)

    carry = 1, moved(kept, 1), moved(added, 1)
    if not isinstance(length, int):  # In an export.
        return while_loop(lambda c: c[0] < length, double, (ops.ones((), "int32"), *carry[1:]))[2]
    while carry[0] < length:
        carry = double(carry)
    return carry[2]
