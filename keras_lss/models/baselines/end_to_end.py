"""The ladder's feed-forward and recurrent baselines: the latent model's block, stacked or repeated.

Only two things set them apart from it: the loss falls on the last output alone, and the
number of passes is fixed.
"""

from collections.abc import Mapping
from typing import Any

import keras

from keras_lss.backend import Tensor
from keras_lss.layers.blocks.nodes import add_node_encoders, encode_nodes, recurrent_block
from keras_lss.layers.value_head import ValueHead
from keras_lss.models.baselines.one_pass import OnePassSolver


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
