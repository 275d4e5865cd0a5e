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
from typing import Any

import numpy as np
from keras import ops

from keras_lss.blocks.local import CellBlock
from keras_lss.core.block import Hooks, Inputs, Training
from keras_lss.core.layers import linear, linear_scan, towards_whole
from keras_lss.core.spec import ModelSpec
from keras_lss.errors import InputError
from keras_lss.recipe.blocks import TapeModel
from keras_lss.runtime.backend import Tensor

_GAIN = 1.05  # So that a symbol which is nearly kept does not fade.


class TapeBlock(CellBlock):
    starts_from_input = True

    def __init__(self, spec: ModelSpec[Any, TapeModel]) -> None:
        sizes, width = spec.architecture, spec.hidden_dim
        if len(spec.axes) > 1 or not sizes.recall:
            raise InputError("the tape block needs a sequence, and recall; for a grid, use local")
        super().__init__(spec, sizes.mlp_dim + width)  # For the neurons, and the first state.
        self.tracks = sizes.tracks
        self.speak = linear(width, 4 * sizes.message_dim, "speak")
        self.up = linear(3 * width + 2 * sizes.message_dim, sizes.mlp_dim, "up", gain=1.4)
        self.down = linear(sizes.mlp_dim, width + 4 * sizes.tracks, "down", gain=0.25)
        leanings = np.zeros((4, sizes.tracks), np.float32)
        leanings[np.arange(sizes.tracks) % 3, np.arange(sizes.tracks)], leanings[3] = 2.0, 1.0
        self.speak_bias = self.add_weight((self.speak.units,), "zeros", name="speak_bias")
        self.down_bias = self.add_weight((self.down.units,), "zeros", name="down_bias")
        self.down_bias.assign(np.r_[np.zeros(width), leanings.ravel()])

    def prepare(self, inputs: Inputs, training: Training | None) -> Any:
        embedding, present = super().prepare(inputs, training)
        first, recalled = ops.split(embedding, [self.spec.hidden_dim], axis=-1)
        return first, ops.cast(1.4 * recalled, self.compute_dtype), present

    def iterate(
        self, prepared: Any, state: Tensor, training: Training | None, hooks: Hooks
    ) -> Tensor:
        _, embedding, present = prepared
        own, width = ops.where(present, state, 0.0), state.shape[-1]
        beside = ops.pad(own, [(0, 0), (1, 1), (0, 0)])
        left, right = beside[:, :-2], beside[:, 2:]
        heard = hooks("messages", self._messages(own, present, training))
        around = ops.concatenate([left, own, right, heard], axis=-1)
        neurons = hooks("neurons", ops.relu(self.up(around) + embedding))
        out = ops.cast(self.down(neurons), "float32") + ops.cast(self.down_bias, "float32")
        new, *logits = ops.split(out, [width + way * self.tracks for way in range(4)], axis=-1)
        top = ops.stop_gradient(reduce(ops.maximum, logits))
        odds = [ops.exp(each - top) for each in logits]
        scale, sources = _GAIN / sum(odds), (left, own, right, ops.tanh(new))
        shares = (ops.tile(each * scale, (1, 1, width // self.tracks)) for each in odds)
        return sum(share * source for share, source in zip(shares, sources, strict=True))

    def _messages(self, own: Tensor, present: Tensor, training: Training | None) -> Tensor:
        """heard[i + 1] = speaks[i] · word[i] + (1 − speaks[i]) · heard[i]"""
        out = ops.cast(self.speak(own), "float32") + ops.cast(self.speak_bias, "float32")
        wish, words = ops.split(out, 2, axis=-1)
        speaks = ops.where(present, ops.clip(1.2 * ops.sigmoid(2 * wish) - 0.1, 0.0, 1.0), 0.0)
        if self.spec.architecture.makes_up_symbols:  # Or a message would fade over a long way.
            speaks = towards_whole(speaks, training.rounding if training else 1.0)
        heard = linear_scan(_half_flipped(1 - speaks), _half_flipped(speaks * ops.tanh(words)))
        return _half_flipped(heard)

    @property
    def activation_names(self) -> list[str]:
        return ["messages", "neurons"]


def _half_flipped(x: Tensor) -> Tensor:
    """Half of the channels run leftwards."""
    rightwards, leftwards = ops.split(x, 2, axis=-1)
    return ops.concatenate([rightwards, ops.flip(leftwards, 1)], axis=-1)
