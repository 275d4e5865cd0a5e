"""Attention that sees names alone:  score(asked, node) = code(asked) · W · code(node).

W starts random, and is learned. Training takes a softmax over the nodes. Solving takes the
node of the highest score, so no weight leaks to the others, however many they are.
"""

from typing import Any

import keras
from keras import ops

from keras_lss.backend import Tensor
from keras_lss.layers.common import linear

# Scores are multiplied by this over the code's length, which keeps W's entries near 1.
_SCALE = 4


class NameLookup(keras.layers.Layer):
    """`asked` is [..., queries, bits] and `codes` [..., nodes, bits]; zeros are padding."""

    def __init__(self, code_bits: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.query = linear(code_bits, code_bits, "query", dtype=self.dtype_policy)
        self.scale = _SCALE / code_bits
        self.built = True

    def call(self, asked: Tensor, codes: Tensor) -> Tensor:
        """The scores, [..., queries, nodes]."""
        scores = ops.matmul(self.query(asked), ops.swapaxes(codes, -1, -2))
        return ops.where(codes[..., None, :, 0] == 0, float("-inf"), scores)

    def weights_over(self, asked: Tensor, codes: Tensor, sharpness: Tensor) -> Tensor:
        return ops.softmax(self(asked * self.scale * sharpness, codes))

    def find(self, asked: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        """For each query, the first node of the highest score, and that score."""
        scores = self(asked, codes)
        best, nodes = ops.max(scores, axis=-1, keepdims=True), ops.shape(codes)[-2]
        # Two plain reductions are several times faster on a CPU than XLA's argmax.
        places = ops.cast(ops.arange(nodes), "float32")
        first = ops.min(ops.where(scores >= best, places, places[-1]), axis=-1)
        return ops.cast(first, "int32"), best[..., 0]
