"""A causal Transformer layer that learns to copy and look up in a few hundred steps.

- Each head's queries, keys and values are a learned mix of the last few positions, so one layer
  can ask for "the token after this one", which otherwise takes two that must form together.
- Keys start equal to queries, so a token at first attends to its own kind.
- Queries and keys are normed, and half of each head has rotary positions.
"""

import keras
import keras_nlp
import numpy as np
from keras import ops

from keras_lss.layers.basics import Shape, SwiGLU, join_heads, linear, normal, rms_norm, softmax
from keras_lss.runtime.backend import Tensor

_QUERY_CHUNK = 128  # A chunk skips the keys after it, which saves almost half of the work.
_MIX_GAIN = 4.0  # Adam moves each weight by the same amount, and these must move far.
_LOGIT_GAIN = 2.0

Cache = tuple[Tensor, Tensor, Tensor]  # The last few unmixed projections, all keys and all values.


class MixingLayer(keras.layers.Layer):
    """Built and called like `keras_nlp.layers.TransformerDecoder`."""

    def __init__(
        self, intermediate_dim: int, num_heads: int, mixing: int, **kwargs: object
    ) -> None:
        super().__init__(**kwargs)
        self.num_heads = num_heads
        self.mixing = mixing
        self.rotate = keras_nlp.layers.RotaryEmbedding(max_wavelength=1_000, sequence_axis=2)
        self.mlp = SwiGLU(intermediate_dim, name="mlp")

    def build(self, hidden_shape: Shape) -> None:
        width = hidden_shape[-1]
        self.head_dim = width // self.num_heads
        self.rotated = self.head_dim // 4 * 2
        self.rotate.build((None, self.num_heads, None, self.rotated))
        self.projections = [linear(width, width, name) for name in ("query", "key", "value")]
        self.projections[1].kernel.assign(self.projections[0].kernel)
        shape = (3 * self.num_heads, self.mixing)
        self.mixes = self.add_weight(shape, normal(0.5 / _MIX_GAIN), name="mixing_bias")
        self.mix = linear(width, width, "mix", gain=0.5)
        self.mlp.build(hidden_shape)

    def empty_cache(self, rows: int, length: int) -> Cache:
        heads, width = self.num_heads, self.head_dim
        seen = ops.zeros((rows, heads, length, width))
        return ops.zeros((rows, 3 * heads, self.mixing - 1, width)), seen, seen

    def rewound(self, cache: Cache, index: Tensor) -> Cache:
        """After a whole prompt, the cache holds all its projections. Keep those before `index`."""
        raw, keys, values = cache
        rows, heads, _, width = raw.shape
        return ops.slice(raw, [0, 0, index, 0], [rows, heads, self.mixing - 1, width]), keys, values

    def call(
        self,
        hidden: Tensor,
        decoder_attention_mask: Tensor | None = None,
        self_attention_cache: Cache | None = None,
        self_attention_cache_update_index: Tensor = 0,
    ) -> Tensor | tuple[Tensor, Cache]:
        cache, start = self_attention_cache, self_attention_cache_update_index
        rows, length, _ = hidden.shape
        normed, earlier = rms_norm(hidden), self.mixing - 1
        raw = ops.concatenate([project(normed) for project in self.projections], axis=-1)
        raw = ops.swapaxes(ops.reshape(raw, (rows, length, -1, self.head_dim)), 1, 2)
        if cache is None:
            raw = ops.pad(raw, [[0, 0], [0, 0], [earlier, 0], [0, 0]])
        else:
            raw = ops.concatenate([cache[0], raw], axis=2)
        query, key, value = ops.split(self._mixed(raw, length), 3, axis=1)
        query, key = (self._positioned(rms_norm(x), start) for x in (query, key))
        if cache is not None:
            key, value = (
                ops.slice_update(old, [0, 0, start, 0], new)
                for old, new in zip(cache[1:], (key, value), strict=True)
            )
        hidden += self.mix(join_heads(_attend(query, key, value, start, decoder_attention_mask)))
        hidden += self.mlp(rms_norm(hidden))
        if cache is None:
            return hidden
        return hidden, (raw[:, :, 1:] if length == 1 else raw, key, value)

    def _mixed(self, raw: Tensor, length: int) -> Tensor:
        """`raw` begins `mixing` − 1 positions early. Nearer positions start with more weight."""
        nearness = np.arange(self.mixing, dtype="float32") / 2
        shares = ops.cast(ops.softmax(_MIX_GAIN * self.mixes + nearness), raw.dtype)
        return sum(shares[:, k, None, None] * raw[:, :, k : k + length] for k in range(self.mixing))

    def _positioned(self, x: Tensor, start: Tensor) -> Tensor:
        turned = self.rotate(x[..., : self.rotated], start_index=start)
        return ops.concatenate([turned, x[..., self.rotated :]], axis=-1)


def _attend(query: Tensor, key: Tensor, value: Tensor, start: Tensor, mask: Tensor) -> Tensor:
    """Several queries are a whole text, from its start."""
    query *= _LOGIT_GAIN / query.shape[-1] ** 0.5
    if query.shape[2] == 1:  # For one query, a matrix product would copy the whole cache.
        weights = softmax(ops.sum(query * key, axis=-1), ops.arange(key.shape[2]) <= start)
        return ops.sum(weights[..., None] * value, axis=2, keepdims=True)
    found = []
    for first in range(0, query.shape[2], _QUERY_CHUNK):
        last = min(first + _QUERY_CHUNK, query.shape[2])
        allowed = ops.arange(first, last)[:, None] >= ops.arange(last)
        if mask is not None:
            allowed &= mask[:, None, first:last, :last]
        logits = ops.matmul(query[:, :, first:last], ops.swapaxes(key[:, :, :last], 2, 3))
        found.append(ops.matmul(softmax(logits, allowed), value[:, :, :last]))
    return ops.concatenate(found, axis=2)
