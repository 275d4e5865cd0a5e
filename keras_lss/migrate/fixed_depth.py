"""The baseline `fixed_depth` of stored recipes: plain Transformers with a final loss alone."""

from collections.abc import Mapping
from functools import partial

import keras
from keras import ops

from keras_lss.baselines.one_pass import OnePassSolver
from keras_lss.layers.basics import (
    EMBEDDING_SITE,
    NO_HOOKS,
    Hooks,
    Shape,
    dropout,
    join_heads,
    linear,
    rms_norm,
    serializable,
    softmax,
    split_heads,
)
from keras_lss.layers.equations import NameCode, NameProjection, NodeEmbedding
from keras_lss.layers.heads import ValueHead
from keras_lss.layers.tokens import TokenEmbedding
from keras_lss.migrate.deberta import TokenLayers, attention_dropout, gelu_mlp
from keras_lss.runtime.backend import Tensor
from keras_lss.spec import ModelSpec
from keras_lss.tasks.base import ABSENT
from keras_lss.tasks.circuits.tokens import Vocabulary, equation_tokens


@serializable
class FixedDepthSolver(OnePassSolver):
    def __init__(self, spec: ModelSpec, **kwargs: object) -> None:
        import keras_nlp  # It starts TensorFlow, even under JAX.

        super().__init__(spec, **kwargs)
        sizes = self.spec.architecture
        self.relative = getattr(sizes, "relative", False)
        self.vocabulary = Vocabulary.of(self.task.signature)
        if sizes.causal_tokens:
            self.embedding = TokenEmbedding(self.vocabulary, sizes.name_capacity, sizes.hidden_dim)
        else:
            self.embedding = NodeEmbedding(
                self.task.modulus, sizes.hidden_dim, self.vocabulary.operators
            )
            self.name_code = NameCode(capacity=sizes.name_capacity)
            self.name_code.build((None, None))
            self.names = NameProjection(sizes.hidden_dim, self.name_code.code_bits)
        encoder = partial(
            keras_nlp.layers.TransformerEncoder, activation="gelu", normalize_first=True
        )
        make_layer = RotaryLayer if sizes.rotary else encoder
        plain_layers = 0 if self.relative else sizes.num_layers
        self.stack = [make_layer(sizes.mlp_dim, sizes.num_heads) for _ in range(plain_layers)]
        if self.relative:
            self.block = TokenLayers(sizes, name="block")
        self.head = ValueHead(self.task.modulus, dtype="float32")

        self.embedding.build((None, None))
        for layer in [*self.stack, self.head]:
            layer.build((None, None, sizes.hidden_dim))
        self.built = True

    def call(self, inputs: Mapping[str, Tensor], seed: Tensor | None = None) -> Tensor:
        if self.spec.architecture.causal_tokens:
            tokens, defined_at = equation_tokens(inputs, self.vocabulary, ops)
            places = ops.cumsum(ops.ones_like(tokens), axis=1)
            causal = places[:, :, None] >= places[:, None, :]
            hidden = self._layers_on(self.embedding(tokens), causal, seed)
            return self.head(ops.take_along_axis(hidden, ops.relu(defined_at)[..., None], axis=1))

        names = self.names(self.name_code(inputs["names"]), self.name_code(inputs["operand_names"]))
        hidden = self.embedding(inputs["literals"], inputs["operators"]) + names
        return self.head(self._layers_on(hidden, (inputs["names"] != ABSENT)[:, None], seed))

    def _layers_on(self, hidden: Tensor, mask: Tensor, seed: Tensor | None) -> Tensor:
        sizes = self.spec.architecture
        hidden = dropout(hidden, sizes.embedding_dropout, seed, EMBEDDING_SITE)
        for repeat in range(sizes.num_repeats if self.relative else 0):
            hidden = self.block.on_tokens(hidden, 1.0, None if seed is None else seed + repeat)
        for index, layer in enumerate(list(self.stack) * sizes.num_repeats):
            hooks = {"hooks": attention_dropout(sizes.attention_dropout, seed, index)}
            update = layer(hidden, attention_mask=mask, **hooks if sizes.rotary else {}) - hidden
            hidden += dropout(update, sizes.dropout, seed, index)
        return hidden


class RotaryLayer(keras.layers.Layer):
    """A pre-norm layer with rotary positions, which keras-nlp's encoder cannot take."""

    def __init__(self, intermediate_dim: int, num_heads: int, **kwargs: object) -> None:
        import keras_nlp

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
