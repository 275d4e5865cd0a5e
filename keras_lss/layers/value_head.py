"""Mechanism 2's read-out: one linear head, shared by every node and iteration."""

from typing import Any

import keras

from keras_lss.backend import Tensor
from keras_lss.layers.common import Shape, linear
from keras_lss.layers.operations import TENSORS, Operations


@keras.saving.register_keras_serializable(package="keras_lss")
class ValueHead(keras.layers.Layer):
    """hidden [batch, nodes, hidden_dim] -> logits [batch, nodes, modulus + 1].

    The last class is `empty`: the mask on a value that is not known yet.
    """

    def __init__(self, modulus: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.modulus = modulus

    def build(self, hidden_shape: Shape) -> None:
        self.read_out = linear(
            hidden_shape[-1], self.modulus + 1, "read_out", gain=0.1, dtype=self.dtype_policy
        )

    def call(self, hidden: Tensor) -> Tensor:
        return self.formula(TENSORS, hidden)

    def formula(self, op: Operations, hidden: Any) -> Any:
        return op.linear(self.read_out, op.rms_norm(hidden))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"modulus": self.modulus}
