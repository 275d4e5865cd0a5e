"""The feed-forward and recurrent baselines.

Two things set them apart from a latent model: the loss falls on the last output alone, and the
number of passes is fixed.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from keras import ops

from keras_lss.layers.basics import (
    Shape,
    serializable,
)
from keras_lss.layers.equations import NameCode, NodeEmbedding
from keras_lss.layers.heads import ValueHead
from keras_lss.layers.nodes import RecurrentBlock
from keras_lss.pool import Pool, Targets
from keras_lss.rollout import batch_rows
from keras_lss.runtime import progress
from keras_lss.runtime.backend import Tensor
from keras_lss.solver import Solver
from keras_lss.spec import ModelSpec
from keras_lss.tasks.base import Ending
from keras_lss.tasks.circuits.circuit import MAX_OPERANDS
from keras_lss.tasks.circuits.inputs import full_batches
from keras_lss.tasks.circuits.tokens import Vocabulary
from keras_lss.unroll import Outcome, Unroll, tally


class OnePassSolver(Solver):
    """No state and no stopping rule. Calling it maps `model_inputs` to logits."""

    def outcome(self, x: Tensor, y: Targets, unroll: Unroll, pool: Pool | None) -> Outcome:
        """Cross-entropy of each node's value, after the last layer."""
        assert self.setup
        logits = self(x, seed=y["seed"][0])
        losses, values = self.setup.loss.call(y["values"], logits), ops.argmax(logits, axis=-1)
        kinds = ops.one_hot(y["kinds"], len(self.answer_kinds))
        return Outcome(tally(losses, values != y["values"], kinds), (y["values"], values))

    def solve_in_shape(
        self, circuits: Sequence[Any], shape: Shape, max_iterations: int | None
    ) -> list[Ending]:
        answer = self.compiled_functions.get("answer", lambda x: ops.argmax(self(x), axis=-1))
        rows, endings = batch_rows(self.spec, shape, len(circuits)), []
        passes = self.spec.architecture.num_repeats
        for start, inputs in enumerate(full_batches(circuits, rows, *shape)):
            found = np.asarray(answer(inputs))[: len(circuits) - start * rows]
            endings += [Ending(values, passes, stopped=True) for values in found]
            progress.advance(len(found))
        return endings


@serializable
class EndToEndSolver(OnePassSolver):
    """The ladder's baselines: the latent model's block, stacked or repeated."""

    def __init__(self, spec: ModelSpec, **kwargs: object) -> None:
        super().__init__(spec, **kwargs)
        sizes, operators = spec.architecture, Vocabulary.of(self.task.signature).operators
        self.name_code = NameCode(capacity=sizes.name_capacity, name="name_code")
        self.node_embedding = NodeEmbedding(self.empty, sizes.hidden_dim, operators)
        self.name_code.build((None, None))
        self.node_embedding.build((None, None))
        keys = sizes.num_heads, sizes.key_dim, sizes.value_dim, sizes.num_mlps, sizes.mlp_dim
        self.blocks = [RecurrentBlock(*keys, name=f"block_{i}") for i in range(sizes.num_layers)]
        for block in self.blocks:
            block.build((None, None, sizes.hidden_dim), (MAX_OPERANDS, self.name_code.code_bits))
        self.head = ValueHead(self.empty)
        self.head.build((None, None, sizes.hidden_dim))
        self.built = True

    def call(self, inputs: Mapping[str, Tensor], seed: Tensor | None = None) -> Tensor:
        hidden = ops.cast(self.node_embedding(inputs["literals"], inputs["operators"]), "float32")
        codes = self.name_code(inputs["names"]), self.name_code(inputs["operand_names"])
        for block in list(self.blocks) * self.spec.architecture.num_repeats:
            hidden = block(hidden, *codes)
        return self.head(hidden)
