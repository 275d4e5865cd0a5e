"""The `cot` baseline: a decoder reads the equations, and writes its working.

It decodes greedily, a batch at a time, with a cache of keys and values. Its answer is read
from that text.
"""

from collections.abc import Sequence
from typing import Any

import keras
import keras_nlp
import numpy as np
from keras import ops

from keras_lss.layers.basics import (
    EMBEDDING_SITE,
    SwiGLU,
    dropout,
    join_heads,
    linear,
    normal,
    rms_norm,
    serializable,
    softmax,
)
from keras_lss.layers.tokens import TokenEmbedding
from keras_lss.pool import Pool, Targets
from keras_lss.rollout import batch_rows
from keras_lss.runtime import progress
from keras_lss.runtime.backend import Tensor
from keras_lss.solver import Solver
from keras_lss.spec import ModelSpec
from keras_lss.tasks.base import Ending, Shape
from keras_lss.tasks.circuits.inputs import full_batches
from keras_lss.tasks.circuits.tokens import (
    END,
    EQUATION_TOKENS,
    PAD,
    START,
    Vocabulary,
    chain_of_thought,
    read_working,
)
from keras_lss.unroll import Outcome, Unroll, tally

_CPU_ROWS = 8
_QUERY_CHUNK = 128  # A chunk skips the keys after it, which saves almost half of the work.
_MIX_GAIN = 4.0  # Adam moves each weight by the same amount, and these must move far.
_LOGIT_GAIN = 2.0

Cache = tuple[Tensor, Tensor, Tensor]  # The last few unmixed projections, all keys and all values.


@serializable
class ChainOfThoughtSolver(Solver):
    """Calling it maps tokens [batch, length] to the logits of each next token.

    Its layers are keras-nlp's, with no positions, or with `mixing` those of `MixingLayer`.
    """

    def __init__(self, spec: ModelSpec, **kwargs: object) -> None:
        super().__init__(spec, **kwargs)
        self.answer_kinds = "copied", "numbers"
        sizes = self.spec.architecture
        self.vocabulary = Vocabulary.of(self.task.signature)
        self.embedding = TokenEmbedding(self.vocabulary, sizes.name_capacity, sizes.hidden_dim)
        self.embedding.build((None, None))
        self.stack = [self._make_layer() for _ in range(sizes.num_layers)]
        for layer in self.stack:
            layer.build((None, None, sizes.hidden_dim))
        words = self.vocabulary.first_name + sizes.name_capacity
        self.read_out = linear(sizes.hidden_dim, words, "read_out", gain=0.1, dtype="float32")
        self.built = True

    def _make_layer(self) -> keras.layers.Layer:
        sizes = self.spec.architecture
        if sizes.mixing:
            return MixingLayer(sizes.mlp_dim, sizes.num_heads, sizes.mixing)
        return keras_nlp.layers.TransformerDecoder(
            sizes.mlp_dim, sizes.num_heads, activation="gelu", normalize_first=True
        )

    def call(self, tokens: Tensor, seed: Tensor | None = None) -> Tensor:
        """Several circuits may share a row: none attends past an <END> before it."""
        sizes = self.spec.architecture
        hidden = dropout(self.embedding(tokens), sizes.embedding_dropout, seed, EMBEDDING_SITE)
        ends = ops.cast(tokens == END, "int32")
        circuit = ops.cumsum(ends, axis=1) - ends
        together = circuit[:, :, None] == circuit[:, None] if sizes.mixing else None
        for index, layer in enumerate(self.stack):
            update = layer(hidden, decoder_attention_mask=together) - hidden
            hidden += dropout(update, sizes.dropout, seed, index)
        return self._logits(hidden)

    def outcome(self, x: Tensor, y: Targets, unroll: Unroll, pool: Pool | None) -> Outcome:
        """Cross-entropy of each token of the working, given the true ones before it."""
        assert self.setup
        logits, wanted, words = self(x, seed=y["seed"][0]), y["values"], self.vocabulary
        losses, found = self.setup.loss.call(wanted, logits), ops.argmax(logits, axis=-1)
        opened = ops.cast(x == START, "int32") - ops.cast(x == END, "int32")
        number = (wanted >= words.first_number) & (wanted < words.first_name)
        kinds = ops.stack([~number, number], axis=-1) & (ops.cumsum(opened, axis=1) > 0)[..., None]
        weights = ops.cast(kinds, "float32") * y["kind_weights"][:, None]
        return Outcome(tally(losses, found != wanted, weights), (wanted, found))

    def _logits(self, hidden: Tensor) -> Tensor:
        hidden = ops.cast(rms_norm(hidden), "float32")
        logits = self.read_out(hidden)
        if not self.spec.architecture.mixing:
            return logits
        # Partly tied to the embedding, so that copying one name is copying any.
        table = ops.cast(self.embedding(ops.arange(logits.shape[-1])), "float32")
        return logits + ops.matmul(hidden, ops.transpose(table)) / hidden.shape[-1] ** 0.5

    def _call_with_cache(
        self, tokens: Tensor, caches: list[Tensor], index: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        hidden, updated = self.embedding(tokens), []
        for layer, cache in zip(self.stack, caches, strict=True):
            hidden, cache = layer(
                hidden, self_attention_cache=cache, self_attention_cache_update_index=index
            )
            updated.append(cache)
        return hidden, updated

    def decode(self, prompt: Tensor) -> Tensor:
        """Fill the padding of `prompt`, from `chain_of_thought`, until each row has its <END>."""
        sizes, (rows, length) = self.spec.architecture, prompt.shape
        if sizes.mixing:
            empty = self.stack[0].empty_cache(rows, length)
        else:
            heads = sizes.num_heads
            empty = ops.zeros((rows, 2, length, heads, sizes.hidden_dim // heads))
        longest_prompt = length // sizes.positions_a_node * EQUATION_TOKENS + 1
        _, caches = self._call_with_cache(prompt[:, :longest_prompt], [empty] * len(self.stack), 0)

        def next_token(tokens: Tensor, caches: list[Tensor], index: Tensor) -> Tensor:
            last = ops.slice(tokens, [0, index - 1], [rows, 1])
            hidden, caches = self._call_with_cache(last, caches, index - 1)
            return self._logits(hidden)[:, 0], None, caches

        given = prompt != PAD
        first = ops.min(ops.sum(ops.cast(given, "int32"), axis=1))
        if sizes.mixing:
            caches = [self.stack[0].rewound(cache, first - 1) for cache in caches]
        sampler = keras_nlp.samplers.GreedySampler()
        return sampler(next_token, prompt, caches, first, given, stop_token_ids=[END], model=self)

    def padded_shape(self, example: Any) -> Shape:
        """A token's cost grows with the room for all of them, so small circuits get less."""
        small = len(example) <= 16 and self.spec.architecture.mixing
        return (16,) if small else super().padded_shape(example)

    def solve_in_shape(
        self, circuits: Sequence[Any], shape: Shape, max_iterations: int | None
    ) -> list[Ending]:
        """An iteration is a token."""
        model, (size,) = self.spec.architecture, shape
        decode, endings = self.compiled_functions.get("decode", self.decode), []
        fit = max(1, 2**29 // model.solving_bytes(size))
        rows = batch_rows(self.spec, shape, len(circuits), on_cpu=min(_CPU_ROWS, fit))
        for start, inputs in enumerate(full_batches(circuits, rows, size)):
            prompts = chain_of_thought(inputs, None, model.working, self.vocabulary)
            batch = circuits[start * rows : (start + 1) * rows]
            for circuit, tokens in zip(batch, np.asarray(decode(prompts)).tolist(), strict=False):
                room = (model.positions_a_node - EQUATION_TOKENS) * len(circuit) + 1
                written = tokens[tokens.index(START) + 1 :][: max_iterations or room]
                if stopped := END in written:
                    written = written[: written.index(END) + 1]
                values = read_working(written, size, self.vocabulary)
                endings.append(Ending(values, len(written), stopped))
            progress.advance(len(batch))
        return endings


class MixingLayer(keras.layers.Layer):
    """A causal Transformer layer that learns to copy and look up in a few hundred steps.

    It is built and called like `keras_nlp.layers.TransformerDecoder`.

    - Each head's queries, keys and values are a learned mix of the last few positions, so one layer
      can ask for "the token after this one", which otherwise takes two that must form together.
    - Keys start equal to queries, so a token at first attends to its own kind.
    - Queries and keys are normed, and half of each head has rotary positions.
    """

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
