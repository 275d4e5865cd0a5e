"""The ladder's feed-forward and recurrent baselines: the latent model's block, stacked or repeated.

Only two things set them apart from it: the loss falls on the last output alone, and the
number of passes is fixed.
"""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_lss.blocks.equations import add_equation_layers, encode_equations
from keras_lss.blocks.nodes import RecurrentBlock, block_sizes
from keras_lss.core.batching import batch_rows
from keras_lss.core.layers import ValueHead
from keras_lss.core.model import Solver
from keras_lss.core.task import Ending, Shape
from keras_lss.runtime import progress
from keras_lss.runtime.backend import Tensor
from keras_lss.tasks.circuits.circuit import MAX_OPERANDS, Circuit
from keras_lss.tasks.circuits.inputs import full_batches


class OnePassSolver(Solver):
    """No state and no stopping rule. Calling it maps `model_inputs` to logits."""

    def solve_in_shape(
        self, circuits: list[Circuit], shape: Shape, max_iterations: int | None
    ) -> list[Ending]:
        answer = self.compiled_functions.get("answer", lambda x: ops.argmax(self(x), axis=-1))
        rows, endings = batch_rows(self.spec, shape, len(circuits)), []
        passes = self.spec.architecture.num_repeats
        for start, inputs in enumerate(full_batches(circuits, rows, *shape)):
            found = np.asarray(answer(inputs))[: len(circuits) - start * rows]
            endings += [Ending(values, passes, stopped=True) for values in found]
            progress.advance(len(found))
        return endings


@keras.saving.register_keras_serializable(package="keras_lss")
class EndToEndSolver(OnePassSolver):
    kind = "end_to_end"

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        spec = self.spec
        add_equation_layers(self, spec)
        self.blocks = [
            RecurrentBlock(*block_sizes(spec.architecture), name=f"block_{index}")
            for index in range(spec.architecture.num_layers)
        ]
        for block in self.blocks:
            block.build((None, None, spec.hidden_dim), (MAX_OPERANDS, self.name_code.code_bits))
        self.head = ValueHead(spec.task_table.modulus, dtype="float32")
        self.head.build((None, None, spec.hidden_dim))
        self.built = True

    def call(self, inputs: Mapping[str, Tensor], seed: Tensor | None = None) -> Tensor:
        hidden, *codes = encode_equations(self, inputs)
        for block in list(self.blocks) * self.spec.architecture.num_repeats:
            hidden = block(hidden, *codes)
        return self.head(hidden)
