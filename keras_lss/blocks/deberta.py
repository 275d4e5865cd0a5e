"""The authors' layers: causal and pre-norm, with DeBERTa's attention and GELU MLPs."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_lss.blocks.equations import value_output_maps
from keras_lss.blocks.tokens import FactorReader, TokenReader
from keras_lss.core.block import NO_HOOKS, Hooks, Inputs, Training
from keras_lss.core.layers import (
    EMBEDDING_SITE,
    Shape,
    attention_dropout,
    dropout,
    embed,
    embedding_table,
    gelu_mlp,
    join_heads,
    linear,
    rms_norm,
    softmax,
    split_heads,
)
from keras_lss.core.spec import ModelSpec
from keras_lss.runtime.backend import Tensor
from keras_lss.tasks.circuits.settings import CircuitTable
from keras_lss.tasks.circuits.tokens import FIRST_OPERATOR, Vocabulary


class TokenEmbedding(keras.layers.Layer):
    """tokens [batch, length] -> [batch, length, hidden_dim].

    A factor that does not apply to a token adds nothing; its kind says as much.
    """

    def __init__(
        self, vocabulary: Vocabulary, name_capacity: int, hidden_dim: int, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.vocabulary = vocabulary
        self.name_capacity = name_capacity
        self.hidden_dim = hidden_dim

    def build(self, tokens_shape: Shape) -> None:
        words = self.vocabulary
        self.kind = embedding_table(self, "kind", FIRST_OPERATOR + 3, self.hidden_dim)
        self.variable = embedding_table(self, "variable", self.name_capacity, self.hidden_dim)
        self.operator = embedding_table(self, "operator", words.operators, self.hidden_dim)
        self.number = embedding_table(self, "number", words.modulus, self.hidden_dim)

    def call(self, tokens: Tensor) -> Tensor:
        first_number, first_name = self.vocabulary.first_number, self.vocabulary.first_name
        kinds = ops.minimum(tokens, FIRST_OPERATOR)  # Then operator, number and name.
        kinds += ops.cast(tokens >= first_number, "int32") + ops.cast(tokens >= first_name, "int32")
        return (
            embed(self.kind, kinds)
            + embed(self.variable, tokens - first_name)
            + embed(self.operator, tokens - FIRST_OPERATOR)
            + embed(self.number, tokens - first_number)
        )


# DeBERTa's disentangled relative attention, made causal.
#
#     logit(i, j) = (q_i · k_j  +  q_i · K r_d  +  k_j · Q r_d) / √(3 head_dim)
#
# where r is a table of distances, and d = min(i − j, window − 1). Distances share the
# content's projections Q and K, as in DeBERTa v2. keras-nlp's version is private.
@keras.saving.register_keras_serializable(package="keras_lss")
class RelativeAttention(keras.layers.Layer):
    """Maps `hidden` [batch, length, hidden_dim] to a tensor of the same shape."""

    def __init__(self, num_heads: int, window: int, **kwargs: Any) -> None:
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

    def __init__(self, sizes: Any, **kwargs: Any) -> None:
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


class _LayersBlock(TokenLayers, TokenReader):
    def __init__(self, spec: ModelSpec[CircuitTable, Any]) -> None:
        super().__init__(spec.architecture, spec=spec)
        self.attention_layers = spec.architecture.num_layers

    @property
    def activation_names(self) -> list[str]:
        stems = (*self.attention_points, "after_mlp")
        return ["input", *(f"{stem}_{n}" for n in range(self.attention_layers) for stem in stems)]

    def head_maps(self) -> list[np.ndarray]:
        return [head for layer in self.attentions for head in value_output_maps(layer)]


class DebertaBlock(_LayersBlock, FactorReader):
    """The authors' layers, on the authors' state."""

    def iterate(
        self, prepared: Any, state: Tensor, training: Training | None, hooks: Hooks
    ) -> Tensor:
        seed, state = training.seed if training else None, ops.cast(state, self.compute_dtype)
        state = dropout(state, self.spec.architecture.embedding_dropout, seed, EMBEDDING_SITE)
        return self.on_tokens(hooks("input", state), 1.0, seed, hooks)


class _EmbeddingReader(TokenReader):
    """As a base, it makes the embedding before the layers, which is the order of checkpoints."""

    def __init__(self, spec: ModelSpec[CircuitTable, Any]) -> None:
        super().__init__(spec)
        sizes = self.vocabulary, spec.architecture.name_capacity, spec.hidden_dim
        self.token_embedding = TokenEmbedding(*sizes, name="token_embedding")
        self.token_embedding.build((None, None))


class TokenBlock(_LayersBlock, _EmbeddingReader):
    """The same layers with one state vector a node, added at the token that defines it."""

    def prepare(self, inputs: Inputs, training: Training | None) -> Any:
        tokens, defines = super().prepare(inputs, training)
        return self.token_embedding(tokens), ops.cast(defines, self.compute_dtype)

    def iterate(
        self, prepared: Any, state: Tensor, training: Training | None, hooks: Hooks
    ) -> Tensor:
        tokens, defines = prepared
        sharpness, seed, *_ = training or (self.spec.architecture.sharpness, None)
        tokens = dropout(tokens, self.spec.architecture.embedding_dropout, seed, EMBEDDING_SITE)
        state = ops.cast(state, tokens.dtype)
        hidden = hooks("input", tokens + ops.matmul(ops.swapaxes(defines, 1, 2), state))
        return ops.matmul(defines, self.on_tokens(hidden, sharpness, seed, hooks))

    def factor_tables(self) -> list[list[np.ndarray]]:
        tokens = self.token_embedding
        return [[table.numpy()] for table in (tokens.number, tokens.operator, tokens.variable)]
