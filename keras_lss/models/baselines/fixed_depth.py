"""The feed-forward and recurrent baselines as plain Transformers, of fixed depth."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import keras
import keras_nlp
from keras import ops

from keras_lss.backend import Tensor
from keras_lss.circuits.circuit import ABSENT
from keras_lss.encodings.tokens import Vocabulary, equation_tokens
from keras_lss.layers import NameCode, NodeEmbedding, ValueHead
from keras_lss.layers.blocks.tokens import token_block
from keras_lss.layers.common import EMBEDDING_SITE, dropout
from keras_lss.layers.hooks import attention_dropout
from keras_lss.layers.name_projection import NameProjection
from keras_lss.layers.rotary_layer import RotaryLayer
from keras_lss.layers.token_embedding import TokenEmbedding
from keras_lss.models.baselines.one_pass import OnePassSolver


@keras.saving.register_keras_serializable(package="keras_lss")
class FixedDepthSolver(OnePassSolver):
    kind = "fixed_depth"

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        spec = self.spec
        self.vocabulary = Vocabulary.of(spec.signature)
        if spec.architecture.causal:
            self.embedding = TokenEmbedding(self.vocabulary, spec.name_capacity, spec.hidden_dim)
        else:
            self.embedding = NodeEmbedding(spec.modulus, spec.hidden_dim, self.vocabulary.operators)
            self.name_code = NameCode(capacity=spec.name_capacity)
            self.name_code.build((None, None))
            self.names = NameProjection(spec.hidden_dim, self.name_code.code_bits)
        encoder = partial(
            keras_nlp.layers.TransformerEncoder, activation="gelu", normalize_first=True
        )
        make_layer = RotaryLayer if spec.rotary else encoder
        plain_layers = 0 if spec.relative else spec.num_layers
        self.stack = [make_layer(spec.mlp_dim, spec.num_heads) for _ in range(plain_layers)]
        if spec.relative:
            self.block = token_block(spec)
        self.head = ValueHead(spec.modulus, dtype="float32")

        self.embedding.build((None, None))
        for layer in [*self.stack, self.head]:
            layer.build((None, None, spec.hidden_dim))
        self.built = True

    def call(self, inputs: Mapping[str, Tensor], seed: Tensor | None = None) -> Tensor:
        if self.spec.architecture.causal:
            tokens, defined_at = equation_tokens(inputs, self.vocabulary, ops)
            places = ops.cumsum(ops.ones_like(tokens), axis=1)
            causal = places[:, :, None] >= places[:, None, :]
            hidden = self._layers_on(self.embedding(tokens), causal, seed)
            return self.head(ops.take_along_axis(hidden, ops.relu(defined_at)[..., None], axis=1))

        names = self.names(self.name_code(inputs["names"]), self.name_code(inputs["operand_names"]))
        hidden = self.embedding(inputs["literals"], inputs["operators"]) + names
        return self.head(self._layers_on(hidden, (inputs["names"] != ABSENT)[:, None], seed))

    def _layers_on(self, hidden: Tensor, mask: Tensor, seed: Tensor | None) -> Tensor:
        spec = self.spec
        hidden = dropout(hidden, spec.embedding_dropout, seed, EMBEDDING_SITE)
        for repeat in range(spec.num_repeats if spec.relative else 0):
            hidden = self.block.on_tokens(hidden, 1.0, None if seed is None else seed + repeat)
        for index, layer in enumerate(list(self.stack) * spec.num_repeats):
            hooks = {"hooks": attention_dropout(spec.attention_dropout, seed, index)}
            update = layer(hidden, attention_mask=mask, **hooks if spec.rotary else {}) - hidden
            hidden += dropout(update, spec.dropout, seed, index)
        return hidden
