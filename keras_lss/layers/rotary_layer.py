"""A pre-norm Transformer layer with rotary positions, which keras-nlp's encoder cannot take."""

from typing import Any

import keras
import keras_nlp
from keras import ops

from keras_lss.backend import Tensor
from keras_lss.layers.common import (
    Shape,
    gelu_mlp,
    join_heads,
    linear,
    rms_norm,
    softmax,
    split_heads,
)
from keras_lss.layers.hooks import NO_HOOKS, Hooks


class RotaryLayer(keras.layers.Layer):
    """Built and called like `keras_nlp.layers.TransformerEncoder`."""

    def __init__(self, intermediate_dim: int, num_heads: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.intermediate_dim = intermediate_dim
        self.num_heads = num_heads
        self.rotate = keras_nlp.layers.RotaryEmbedding(sequence_axis=2)

    def build(self, hidden_shape: Shape) -> None:
        width = hidden_shape[-1]
        self.rotate.build((None, self.num_heads, None, width // self.num_heads))
        self.projections = [linear(width, width, name) for name in ("query", "key", "value")]
        self.mix = linear(width, width, "mix", gain=0.5)
        self.mlp = gelu_mlp(width, self.intermediate_dim, "mlp")

    def call(self, hidden: Tensor, attention_mask: Tensor, hooks: Hooks = NO_HOOKS) -> Tensor:
        normed = rms_norm(hidden)
        query, key, value = (split_heads(p(normed), self.num_heads) for p in self.projections)
        logits = ops.matmul(self.rotate(query), ops.swapaxes(self.rotate(key), 2, 3))
        weights = softmax(logits / query.shape[-1] ** 0.5, attention_mask[:, None])
        hidden += self.mix(join_heads(ops.matmul(hooks("attention", weights), value)))
        return hidden + self.mlp(rms_norm(hidden))
