"""The `cot` baseline: a decoder with no positions reads the equations, and writes its working.

It decodes greedily, with a cache of keys and values. Its answer is read from that text.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import keras
import keras_nlp
import numpy as np
from keras import ops

from keras_lss.backend import Tensor, compile_function
from keras_lss.circuits.circuit import Circuit
from keras_lss.circuits.tokens import (
    END,
    FIRST_NUMBER,
    PAD,
    START,
    THOUGHT_TOKENS,
    chain_of_thought,
    read_working,
)
from keras_lss.layers.common import dropout, linear, rms_norm
from keras_lss.layers.token_embedding import TokenEmbedding
from keras_lss.models.inputs import full_batches
from keras_lss.models.solver import Solver
from keras_lss.models.solving import Ending


@keras.saving.register_keras_serializable(package="keras_lss")
class ChainOfThoughtSolver(Solver):
    """Calling it maps tokens [batch, length] to the logits of each next token."""

    kind = "cot"

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        spec = self.spec
        self.embedding = TokenEmbedding(spec.modulus, spec.name_capacity, spec.hidden_dim)
        self.embedding.build((None, None))
        self.stack = [
            keras_nlp.layers.TransformerDecoder(
                spec.mlp_dim, spec.num_heads, activation="gelu", normalize_first=True
            )
            for _ in range(spec.num_layers)
        ]
        for layer in self.stack:
            layer.build((None, None, spec.hidden_dim))
        vocabulary = FIRST_NUMBER + spec.modulus + spec.name_capacity
        self.read_out = linear(spec.hidden_dim, vocabulary, "read_out", gain=0.1, dtype="float32")
        self.built = True

    def call(self, tokens: Tensor, seed: Tensor | None = None) -> Tensor:
        hidden = self.embedding(tokens)
        for index, layer in enumerate(self.stack):
            hidden += dropout(layer(hidden) - hidden, self.spec.dropout, seed, index)
        return self.read_out(rms_norm(hidden))

    def _call_with_cache(
        self, tokens: Tensor, caches: list[Tensor], index: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        hidden, updated = self.embedding(tokens), []
        for layer, cache in zip(self.stack, caches, strict=True):
            hidden, cache = layer(
                hidden, self_attention_cache=cache, self_attention_cache_update_index=index
            )
            updated.append(cache)
        return self.read_out(rms_norm(hidden)), updated

    def decode(self, prompt: Tensor) -> Tensor:
        """Fill the padding of `prompt`, from `chain_of_thought`, until each row has its <END>."""
        rows, length = prompt.shape
        heads = self.spec.num_heads
        empty = ops.zeros((rows, 2, length, heads, self.spec.hidden_dim // heads))
        longest_prompt = length * 4 // 9 + 1  # 8 tokens in every 18, and <START>.
        _, caches = self._call_with_cache(prompt[:, :longest_prompt], [empty] * len(self.stack), 0)

        def next_token(tokens: Tensor, caches: list[Tensor], index: Tensor) -> Any:
            last = ops.slice(tokens, [0, index - 1], [rows, 1])
            logits, caches = self._call_with_cache(last, caches, index - 1)
            return logits[:, 0], None, caches

        given = prompt != PAD
        first = ops.min(ops.sum(ops.cast(given, "int32"), axis=1))
        sampler = keras_nlp.samplers.GreedySampler()
        return sampler(next_token, prompt, caches, first, given, stop_token_ids=[END], model=self)

    @cached_property
    def _compiled_decode(self) -> Callable[..., Tensor]:
        return compile_function(self.decode, self)

    def solve_at_size(
        self, circuits: list[Circuit], size: int, max_iterations: int | None
    ) -> list[Ending]:
        """An iteration is a token."""
        endings = []
        for circuit, inputs in zip(circuits, full_batches(circuits, 1, size), strict=True):
            prompt = chain_of_thought(inputs, None, self.spec.modulus).astype(np.int32)
            tokens = np.asarray(self._compiled_decode(prompt))[0].tolist()
            cap = max_iterations or THOUGHT_TOKENS * len(circuit) + 1
            written = tokens[tokens.index(START) + 1 :][:cap]
            if stopped := END in written:
                written = written[: written.index(END) + 1]
            values = read_working(written, size, self.spec.modulus)
            endings.append(Ending(values, len(written), stopped))
        return endings
