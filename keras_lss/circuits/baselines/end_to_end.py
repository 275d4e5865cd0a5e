"""What the end-to-end baselines share: no state and no stopping rule. One pass gives the answer."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_lss.blocks.nodes import add_node_encoders, encode_nodes, recurrent_block
from keras_lss.circuits.circuit import Circuit
from keras_lss.circuits.inputs import full_batches
from keras_lss.core.batching import batch_rows
from keras_lss.core.layers import ValueHead
from keras_lss.core.model import Solver
from keras_lss.core.solution import Ending
from keras_lss.runtime import progress
from keras_lss.runtime.backend import Tensor


class OnePassSolver(Solver):
    """Calling it maps `model_inputs` to logits [batch, nodes, modulus + 1]."""

    def solve_at_size(
        self, circuits: list[Circuit], size: int, max_iterations: int | None
    ) -> list[Ending]:
        answer = self.compiled_functions.get("answer", lambda x: ops.argmax(self(x), axis=-1))
        rows, endings = batch_rows(self.spec.architecture, size, len(circuits)), []
        for start, inputs in enumerate(full_batches(circuits, rows, size)):
            found = np.asarray(answer(inputs))[: len(circuits) - start * rows]
            endings += [Ending(values, self.spec.num_repeats, stopped=True) for values in found]
            progress.advance(len(found))
        return endings


# The ladder's feed-forward and recurrent baselines: the latent model's block, stacked or repeated.
#
# Only two things set them apart from it: the loss falls on the last output alone, and the
# number of passes is fixed.
@keras.saving.register_keras_serializable(package="keras_lss")
class EndToEndSolver(OnePassSolver):
    kind = "end_to_end"

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        spec = self.spec
        add_node_encoders(self, spec, spec.signature)
        self.blocks = [
            recurrent_block(spec, self.name_code.code_bits, f"block_{index}")
            for index in range(spec.num_layers)
        ]
        self.head = ValueHead(spec.modulus, dtype="float32")
        self.head.build((None, None, spec.hidden_dim))
        self.built = True

    def call(self, inputs: Mapping[str, Tensor], seed: Tensor | None = None) -> Tensor:
        hidden, *codes = encode_nodes(self, inputs)
        for block in list(self.blocks) * self.spec.num_repeats:
            hidden = block(hidden, *codes)
        return self.head(hidden)
