"""The gated MLP:  down(silu(gate(x)) · up(x)).  Its products suit modular arithmetic."""

from typing import Any

import keras
from keras import ops

from keras_lss.backend import Tensor
from keras_lss.layers.common import Shape, linear


@keras.saving.register_keras_serializable(package="keras_lss")
class SwiGLU(keras.layers.Layer):
    def __init__(self, mlp_dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.mlp_dim = mlp_dim

    def build(self, x_shape: Shape) -> None:
        self.gate = linear(x_shape[-1], self.mlp_dim, "gate")
        self.up = linear(x_shape[-1], self.mlp_dim, "up")
        self.down = linear(self.mlp_dim, x_shape[-1], "down", gain=0.5)

    def call(self, x: Tensor) -> Tensor:
        return self.down(ops.silu(self.gate(x)) * self.up(x))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"mlp_dim": self.mlp_dim}
