"""Names in the residual stream, for layers that take nothing else."""

from typing import Any

import keras
from keras import ops

from keras_lss.backend import Tensor
from keras_lss.circuits.circuit import MAX_OPERANDS
from keras_lss.layers.common import linear


class NameProjection(keras.layers.Layer):
    """codes [..., code_bits], operand_codes [..., 3, code_bits] -> [..., hidden_dim]."""

    def __init__(self, hidden_dim: int, code_bits: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.project = linear((1 + MAX_OPERANDS) * code_bits, hidden_dim, "project")
        self.built = True

    def call(self, codes: Tensor, operand_codes: Tensor) -> Tensor:
        return self.project(ops.concatenate([codes, *ops.unstack(operand_codes, axis=2)], -1))
