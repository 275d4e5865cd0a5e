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

from keras_lss.baselines.mixing_layer import MixingLayer
from keras_lss.layers.basics import EMBEDDING_SITE, dropout, linear, rms_norm, serializable
from keras_lss.layers.tokens import TokenEmbedding
from keras_lss.pool import Pool, Targets
from keras_lss.rollout import batch_rows
from keras_lss.runtime import progress
from keras_lss.runtime.backend import Tensor
from keras_lss.solver import Solver
from keras_lss.spec import ModelSpec
from keras_lss.tasks.base import Ending, Shape
from keras_lss.tasks.circuits.inputs import full_batches
from keras_lss.tasks.circuits.tokens import END, EQUATION_TOKENS, PAD, START, Vocabulary
from keras_lss.tasks.circuits.working import chain_of_thought, read_working
from keras_lss.unroll import Outcome, Unroll, tally

_CPU_ROWS = 8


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
        return Outcome(tally(losses, found != wanted, weights), found, [])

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
