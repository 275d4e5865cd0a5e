"""The gated MLP:  down(silu(gate(x)) · up(x)).  Its products suit modular arithmetic."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_lss.backend import Tensor
from keras_lss.layers.common import Shape, linear
from keras_lss.layers.hooks import NO_HOOKS, Hooks
from keras_lss.layers.operations import TENSORS, Operations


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
        return self.formula(TENSORS, x)

    def formula(self, op: Operations, x: Any) -> Any:
        return op.linear(self.down, op.silu(op.linear(self.gate, x)) * op.linear(self.up, x))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"mlp_dim": self.mlp_dim}


def through_mlps(
    mlps: Sequence[SwiGLU], hidden: Any, hooks: Hooks = NO_HOOKS, op: Operations = TENSORS
) -> Any:
    """h = h + MLP(norm(h)), for each in turn."""
    shape = op.shape(hidden)
    hidden = op.reshape(hidden, (-1, shape[-1]))  # XLA's CPU kernels favour plain matrices.
    for index, mlp in enumerate(mlps):
        hidden = hidden + op.run(mlp, op.rms_norm(hidden))
        if (name := f"after_mlp_{index}") in hooks:
            hidden = op.reshape(hooks(name, op.reshape(hidden, shape)), (-1, shape[-1]))
    return op.reshape(hidden, shape)
