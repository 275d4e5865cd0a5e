"""The other blocks that only stored recipes and models name, and the old base of a user's block."""

from collections.abc import Callable, Mapping

import keras
import numpy as np
from keras import ops

from keras_lss.errors import users_code
from keras_lss.layers.anchors import Anchor
from keras_lss.layers.basics import (
    EMBEDDING_SITE,
    NO_HOOKS,
    Hooks,
    SwiGLU,
    dropout,
    embedding_table,
    join_heads,
    linear,
    normal,
    rms_norm,
    softmax,
    split_heads,
    value_output_maps,
)
from keras_lss.layers.local import CellEmbedding
from keras_lss.layers.tokens import TokenEmbedding, TokenFactors
from keras_lss.loop import Training
from keras_lss.migrate.deberta import TokenLayers
from keras_lss.migrate.factors import FactorBlock, MarkedFactors, SideBySide
from keras_lss.migrate.tables import DebertaModel, OldTransformerModel, ValueTokenModel
from keras_lss.recipe.table import construct, imported
from keras_lss.runtime.backend import Tensor
from keras_lss.spec import ModelSpec
from keras_lss.tasks.base import ABSENT
from keras_lss.tasks.circuits.inputs import model_inputs
from keras_lss.tasks.circuits.tokens import Vocabulary, equation_tokens


def old_parts(spec: ModelSpec, anchor: Callable[..., Anchor]) -> dict[str, keras.Layer] | None:
    """The parts of a model with one of these blocks; else `None`."""
    sizes = spec.architecture
    if sizes.block == "old_transformer":
        (embedding := CellEmbedding(spec.input_symbols, sizes.hidden_dim)).build(None)
        return {"embedding": embedding, "block": OldTransformerBlock(sizes, len(spec.axes))}
    if sizes.block == "tokens":
        return {"embedding": _ValueTokens(spec), "block": ValueTokenBlock(sizes)}
    if sizes.block in ("factors", "deberta"):
        words = Vocabulary.of(spec.task_table.signature)
        kind = MarkedFactors if sizes.mark_definitions else TokenFactors
        embedding = kind(words.modulus, sizes.name_capacity, words.operators)
        block = FactorBlock(sizes) if sizes.block == "factors" else DebertaBlock(sizes)
        factors = SideBySide(embedding.classes, sizes.hidden_dim, anchor)
        block.normed = factors.normed
        return {
            "embedding": embedding,
            "block": block,
            "head": _Calling(factors.read),
            "anchor": factors,
        }
    with users_code(f"model.block {sizes.block}"):
        found = imported(sizes.block) if "." in sizes.block else None
        if isinstance(found, type) and issubclass(found, Block):
            own = construct(found, sizes.block_options, Block, spec=spec)
            return {
                "embedding": _Preparing(own.prepare, own.with_input, sizes.recall),
                "block": own,
            }
    return None


class _Calling(keras.layers.Layer):
    """A layer without weights of its own."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__(dtype="float32")
        self.function, self.built = function, True

    def call(self, x: Tensor) -> Tensor:
        return self.function(x)


class Block(keras.layers.Layer):
    """The base of a stored model's own block, which embeds its input. Write a plain layer now."""

    handles_padding = True

    def __init__(self, spec: ModelSpec, name: str = "block", **kwargs: object) -> None:
        super().__init__(name=name, **kwargs | {"autocast": False})
        self.spec, self.built = spec, True

    def prepare(self, inputs: Mapping[str, Tensor], training: Training | None) -> Tensor:
        raise NotImplementedError("a block defines prepare(inputs, training)")

    def at_iteration(self, prepared: Tensor, number: Tensor) -> Tensor:
        return prepared

    def iterate(
        self, prepared: Tensor, state: Tensor, training: Training | None, hooks: Hooks
    ) -> Tensor:
        raise NotImplementedError("a block defines iterate(prepared, state, training, hooks)")

    def with_input(self, prepared: Tensor, state: Tensor) -> Tensor:
        raise NotImplementedError("recall = false needs a block with with_input(prepared, state)")

    def call(
        self,
        state: Tensor,
        prepared: Callable[[], Tensor],
        embedded: None = None,
        iteration: Tensor | None = None,
        seed: Tensor | None = None,
        sharpness: Tensor = 1.0,
        rounding: Tensor = 1.0,
        hooks: Hooks = NO_HOOKS,
    ) -> Tensor:
        now = prepared() if iteration is None else self.at_iteration(prepared(), iteration)
        return self.iterate(
            now, state, None if seed is None else Training(sharpness, seed, rounding), hooks
        )


class _Preparing(_Calling):
    """Keras takes only tensors in a nest, so what the block prepared is wrapped in a function."""

    handles_padding = True

    def __init__(
        self, prepare: Callable[..., Tensor], with_input: Callable[..., Tensor], recall: bool
    ) -> None:
        super().__init__(prepare)
        self.with_input = None if recall else with_input

    def call(
        self, x: Tensor, seed: Tensor | None = None, sharpness: Tensor = 1.0
    ) -> dict[str, Tensor]:
        training = None if seed is None else Training(sharpness, seed)
        prepared = self.function(x if isinstance(x, Mapping) else {"x": x}, training)
        start = {"start": self.with_input(prepared, 0.0)} if self.with_input else {}
        return {"prepared": lambda: prepared, **start}


class _OnTokens(TokenLayers):
    handles_padding = True

    def __init__(self, sizes: DebertaModel | ValueTokenModel) -> None:
        super().__init__(sizes, name="block", autocast=False)
        self.attention_layers, self.recall = sizes.num_layers, sizes.recall
        self.embedding_dropout = sizes.embedding_dropout

    @property
    def activation_names(self) -> list[str]:
        stems = ("attention", "heads", "after_attention", "after_mlp")
        return ["input", *(f"{stem}_{n}" for n in range(self.attention_layers) for stem in stems)]

    def head_maps(self) -> list[np.ndarray]:
        return [head for layer in self.attentions for head in value_output_maps(layer)]


class DebertaBlock(_OnTokens):
    """DeBERTa's layers, on a state of four factors side by side."""

    normed: Callable[[Tensor, Tensor | None], Tensor]

    def call(
        self, state: Tensor, embedded: Tensor, seed: Tensor | None = None, hooks: Hooks = NO_HOOKS
    ) -> Tensor:
        state = ops.cast(self.normed(state, embedded if self.recall else None), self.compute_dtype)
        state = dropout(state, self.embedding_dropout, seed, EMBEDDING_SITE)
        return self.on_tokens(hooks("input", state), 1.0, seed, hooks)


class ValueTokenBlock(_OnTokens):
    """The same layers with one state vector a node, added at the token that defines it."""

    def call(
        self,
        state: Tensor,
        embedded: Tensor,
        defines: Tensor,
        sharpness: Tensor,
        seed: Tensor | None = None,
        hooks: Hooks = NO_HOOKS,
    ) -> Tensor:
        tokens = dropout(embedded, self.embedding_dropout, seed, EMBEDDING_SITE)
        hidden = tokens + ops.matmul(ops.swapaxes(defines, 1, 2), ops.cast(state, tokens.dtype))
        return ops.matmul(defines, self.on_tokens(hooks("input", hidden), sharpness, seed, hooks))


class _ValueTokens(TokenFactors):
    def __init__(self, spec: ModelSpec) -> None:
        words, sizes = Vocabulary.of(spec.task_table.signature), spec.architecture
        super().__init__(words.modulus, sizes.name_capacity, words.operators, name="inputs")
        self.token_embedding = TokenEmbedding(words, sizes.name_capacity, sizes.hidden_dim)
        self.token_embedding.build((None, None))

    def call(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        inputs = inputs if "names" in inputs else model_inputs(inputs, ops)
        tokens, places = equation_tokens(inputs, self.vocabulary, ops)
        defines = ops.one_hot(places, ops.shape(tokens)[1], dtype=self.compute_dtype)
        return {
            "embedded": self.token_embedding(tokens),
            "defines": defines,
            "mask": places != ABSENT,
        }

    def factor_tables(self) -> list[list[np.ndarray]]:
        tokens = self.token_embedding
        return [[table.numpy()] for table in (tokens.number, tokens.operator, tokens.variable)]


class OldTransformerBlock(keras.layers.Layer):
    """Not causal, with DeBERTa's positions and a bias for each offset d, cut off at ± `window`:

    score(i, j) = (q_i · k_j  +  q_i · K r_d  +  k_j · Q r_d) / √(3 head_dim)  +  bias_d
    """

    handles_padding = True

    def __init__(self, sizes: OldTransformerModel, axes: int) -> None:
        super().__init__(name="block")
        self.window, self.attention_layers = sizes.window, sizes.num_layers
        offsets, layers = axes * (2 * sizes.window + 1), range(sizes.num_layers)
        self.attentions = [TwoWayAttention(sizes, offsets, f"attention_{i}") for i in layers]
        self.mlps = [SwiGLU(sizes.mlp_dim, name=f"mlp_{index}") for index in layers]
        for mlp in self.mlps:
            mlp.build((None, None, sizes.hidden_dim))
        self.built = True

    def call(self, state: Tensor, mask: Tensor, hooks: Hooks = NO_HOOKS) -> Tensor:
        ones, rows, each = ops.ones_like(mask[0], "int32"), ops.shape(state)[0], []
        for axis in range(len(ones.shape)):
            place = ops.reshape(ops.cumsum(ones, axis), (-1,))
            offset = ops.clip(place - place[:, None], -self.window, self.window) + self.window
            each.append(ops.one_hot(offset, 2 * self.window + 1, dtype=self.compute_dtype))
        offsets, present = ops.concatenate(each, axis=-1), ops.reshape(mask, (rows, 1, 1, -1))
        hidden = ops.reshape(state, (rows, -1, state.shape[-1]))
        for index, (attention, mlp) in enumerate(zip(self.attentions, self.mlps, strict=True)):
            here = hooks.of_layer(index)
            hidden += attention.attend(rms_norm(hidden), offsets, present, here)
            neurons = here("neurons", mlp.neurons(rms_norm(here("after_attention", hidden))))
            hidden = here("after_mlp", hidden + mlp.down(neurons))
        return ops.reshape(hidden, ops.shape(state))

    @property
    def activation_names(self) -> list[str]:
        stems = ("scores", "attention", "heads", "after_attention", "neurons", "after_mlp")
        return [f"{stem}_{n}" for n in range(self.attention_layers) for stem in stems]


class TwoWayAttention(keras.layers.Layer):
    """The biases start at random, so some heads look at a neighbour from the first step."""

    def __init__(self, sizes: OldTransformerModel, offsets: int, name: str) -> None:
        super().__init__(name=name)
        width, self.num_heads = sizes.hidden_dim, sizes.num_heads
        self.offsets = embedding_table(self, "offset", offsets, width)
        self.biases = self.add_weight((self.num_heads, 1, offsets), normal(2.0), name="offset_bias")
        self.query = linear(width, width, "query")
        self.key = linear(width, width, "key")
        self.value = linear(width, width, "value")
        self.mix = linear(width, width, "mix", gain=0.5)
        self.built = True

    def attend(self, hidden: Tensor, offsets: Tensor, present: Tensor, hooks: Hooks) -> Tensor:
        query, key, offset_query, offset_key = (
            split_heads(project(x), self.num_heads)
            for x in (hidden, ops.convert_to_tensor(self.offsets)[None])
            for project in (self.query, self.key)
        )
        scale = (3 * query.shape[-1]) ** -0.5
        by_query = ops.einsum("bhik,hdk->bhid", query * scale, offset_key[0])
        by_key = ops.einsum("bhjk,hdk->bhjd", key * scale, offset_query[0])
        by_query += ops.cast(self.biases, by_query.dtype)
        scores = (
            ops.matmul(query * scale, ops.swapaxes(key, 2, 3))
            + ops.einsum("bhid,ijd->bhij", by_query, offsets)
            + ops.einsum("bhjd,ijd->bhij", by_key, offsets)
        )
        weights = hooks("attention", softmax(hooks("scores", scores), present))
        found = ops.matmul(weights, split_heads(self.value(hidden), self.num_heads))
        return self.mix(join_heads(hooks("heads", found)))
