"""The `feedforward` and `recurrent` baselines: a stack of layers, applied a fixed number of times.

There is no state and no stopping rule. The loss falls on the final output alone.
"""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import keras
import keras_nlp
import numpy as np
from keras import ops

from keras_lss.backend import Tensor, compile_function
from keras_lss.circuits.circuit import ABSENT, Circuit
from keras_lss.circuits.tokens import equation_tokens
from keras_lss.layers import NameCode, NodeEmbedding, ValueHead
from keras_lss.layers.common import dropout
from keras_lss.layers.name_projection import NameProjection
from keras_lss.layers.rotary_layer import RotaryLayer
from keras_lss.layers.token_embedding import TokenEmbedding
from keras_lss.models.inputs import full_batches
from keras_lss.models.solver import Solver
from keras_lss.models.solving import Ending


@keras.saving.register_keras_serializable(package="keras_lss")
class FixedDepthSolver(Solver):
    """Calling it maps `model_inputs` to logits [batch, nodes, modulus + 1]."""

    kind = "fixed_depth"

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        spec = self.spec
        if spec.layout == "tokens":
            self.embedding = TokenEmbedding(spec.modulus, spec.name_capacity, spec.hidden_dim)
        else:
            self.embedding = NodeEmbedding(spec.modulus, spec.hidden_dim)
            self.name_code = NameCode()
            self.name_code.build((None, None))
            self.names = NameProjection(spec.hidden_dim)
        encoder = partial(
            keras_nlp.layers.TransformerEncoder, activation="gelu", normalize_first=True
        )
        make_layer = RotaryLayer if spec.rotary else encoder
        self.stack = [make_layer(spec.mlp_dim, spec.num_heads) for _ in range(spec.num_layers)]
        self.head = ValueHead(spec.modulus, dtype="float32")

        self.embedding.build((None, None))
        for layer in [*self.stack, self.head]:
            layer.build((None, None, spec.hidden_dim))
        self.built = True

    def call(self, inputs: Mapping[str, Tensor], seed: Tensor | None = None) -> Tensor:
        if self.spec.layout == "tokens":
            tokens, defined_at = equation_tokens(inputs, self.spec.modulus, ops)
            places = ops.cumsum(ops.ones_like(tokens), axis=1)
            causal = places[:, :, None] >= places[:, None, :]
            hidden = self._layers_on(self.embedding(tokens), causal, seed)
            return self.head(ops.take_along_axis(hidden, ops.relu(defined_at)[..., None], axis=1))

        names = self.names(self.name_code(inputs["names"]), self.name_code(inputs["operand_names"]))
        hidden = self.embedding(inputs["literals"], inputs["operators"]) + names
        return self.head(self._layers_on(hidden, (inputs["names"] != ABSENT)[:, None], seed))

    def _layers_on(self, hidden: Tensor, mask: Tensor, seed: Tensor | None) -> Tensor:
        for index, layer in enumerate(list(self.stack) * self.spec.num_repeats):
            update = layer(hidden, attention_mask=mask) - hidden
            hidden += dropout(update, self.spec.dropout, seed, index)
        return hidden

    @cached_property
    def _answer(self) -> Callable[..., Tensor]:
        return compile_function(lambda inputs: ops.argmax(self(inputs), axis=-1), self)

    def solve_at_size(
        self, circuits: list[Circuit], size: int, max_iterations: int | None
    ) -> list[Ending]:
        return [
            Ending(values, self.spec.num_repeats, stopped=True)
            for inputs in full_batches(circuits, self.spec.batch_rows(size), size)
            for values in np.asarray(self._answer(inputs))
        ][: len(circuits)]
