"""Causal, pre-norm layers with DeBERTa's attention, for stored token models and baselines.

    logit(i, j) = (q_i · k_j  +  q_i · K r_d  +  k_j · Q r_d) / √(3 head_dim)

Here r is a table of distances, and d = min(i − j, window − 1). Distances share the content's
projections Q and K, as in DeBERTa v2. keras-nlp's version is private.
"""

from functools import partial

import keras
from keras import ops

from keras_lss.layers.basics import (
    NO_HOOKS,
    Hooks,
    Shape,
    dropout,
    embedding_table,
    join_heads,
    linear,
    rms_norm,
    softmax,
    split_heads,
)
from keras_lss.migrate.tables import DebertaModel, FixedDepthTokenModel, ValueTokenModel
from keras_lss.runtime.backend import Tensor

ATTENTION_SITES = 20_000  # The first of their streams of a seed.


def gelu_mlp(hidden_dim: int, mlp_dim: int, name: str) -> keras.Sequential:
    up, down = linear(hidden_dim, mlp_dim, "up"), linear(mlp_dim, hidden_dim, "down", gain=0.5)
    mlp = keras.Sequential([up, keras.layers.Activation("gelu"), down], name=name)
    mlp.build((None, None, hidden_dim))
    return mlp


def attention_dropout(rate: float, seed: Tensor | None, layer: int) -> Hooks:
    site = ATTENTION_SITES + layer
    return Hooks({"attention": partial(dropout, rate=rate, seed=seed, site=site)})


class RelativeAttention(keras.layers.Layer):
    """Maps `hidden` [batch, length, hidden_dim] to a tensor of the same shape."""

    def __init__(self, num_heads: int, window: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.num_heads = num_heads
        self.window = window

    def build(self, hidden_shape: Shape) -> None:
        width = hidden_shape[-1]
        self.distances = embedding_table(self, "distance", self.window, width)
        self.query = linear(width, width, "query")
        self.key = linear(width, width, "key")
        self.value = linear(width, width, "value")
        self.mix = linear(width, width, "mix", gain=0.5)

    def call(self, hidden: Tensor, sharpness: Tensor = 1.0, hooks: Hooks = NO_HOOKS) -> Tensor:
        weights = hooks("attention", self.attention_weights(hidden, sharpness))
        found = ops.matmul(weights, split_heads(self.value(hidden), self.num_heads))
        return self.mix(join_heads(hooks("heads", found)))

    def attention_weights(self, hidden: Tensor, sharpness: Tensor = 1.0) -> Tensor:
        """[batch, heads, length, length]."""
        distances = ops.convert_to_tensor(self.distances)[None]
        query, key, distance_query, distance_key = (
            split_heads(project(x), self.num_heads)
            for x in (hidden, distances)
            for project in (self.query, self.key)
        )
        by_query = ops.matmul(ops.flip(query, 2), ops.swapaxes(distance_key, 2, 3))
        by_key = ops.matmul(key, ops.swapaxes(distance_query, 2, 3))
        logits = (
            ops.matmul(query, ops.swapaxes(key, 2, 3))
            + ops.flip(ops.flip(self._from_diagonal(by_query), 2), 3)
            + ops.swapaxes(self._from_diagonal(by_key), 2, 3)
        )
        logits *= ops.reshape(ops.cast(sharpness, logits.dtype), (-1, 1, 1, 1))
        places = ops.arange(ops.shape(hidden)[1])
        return softmax(logits / (3 * query.shape[-1]) ** 0.5, places[:, None] >= places)

    def _from_diagonal(self, x: Tensor) -> Tensor:
        """y[…, r, r + d] = x[…, r, min(d, window − 1)]. Below the diagonal it means nothing.

        Rows one longer than the matrix is wide do the shifting; a gather is far slower.
        """
        batch, heads, length, _ = ops.shape(x)
        far = ops.broadcast_to(x[..., -1:], (batch, heads, length, length))
        rows = ops.concatenate([x, far], axis=-1)[..., : length + 1]
        flat = ops.reshape(rows, (batch, heads, -1))[..., : length * length]
        return ops.reshape(flat, (batch, heads, length, length))


class TokenLayers(keras.layers.Layer):
    """h = h + Attention(norm(h));  h = h + MLP(norm(h)),  for each layer."""

    def __init__(
        self, sizes: FixedDepthTokenModel | DebertaModel | ValueTokenModel, **kwargs: object
    ) -> None:
        super().__init__(**kwargs)
        self.dropout, self.attention_dropout = sizes.dropout, sizes.attention_dropout
        self.attentions = [
            RelativeAttention(sizes.num_heads, sizes.window, name=f"attention_{index}")
            for index in range(sizes.num_layers)
        ]
        self.mlps = []
        for index, attention in enumerate(self.attentions):
            attention.build((None, None, sizes.hidden_dim))
            self.mlps.append(gelu_mlp(sizes.hidden_dim, sizes.mlp_dim, f"mlp_{index}"))
        self.built = True

    def on_tokens(
        self, hidden: Tensor, sharpness: Tensor, seed: Tensor | None, hooks: Hooks = NO_HOOKS
    ) -> Tensor:
        for index, (attention, mlp) in enumerate(zip(self.attentions, self.mlps, strict=True)):
            here = hooks.of_layer(index)
            dropping = attention_dropout(self.attention_dropout, seed, index)
            inside = here if seed is None else dropping
            update = attention(rms_norm(hidden), sharpness=sharpness, hooks=inside)
            update = dropout(update, self.dropout, seed, 2 * index)
            hidden = here("after_attention", hidden + update)
            update = dropout(mlp(rms_norm(hidden)), self.dropout, seed, 2 * index + 1)
            hidden = here("after_mlp", hidden + update)
        return hidden
