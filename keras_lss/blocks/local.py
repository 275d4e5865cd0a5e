"""A block for sequences and grids, in which each position reads its fixed neighbours.

h = state + Embed(x)
h = h + Mix([norm(h) here, and at each neighbour]);  h = h + MLP(norm(h)),  for each layer
"""

from typing import Any

from keras import ops

from keras_lss.core.block import Block, Hooks, Inputs, Training
from keras_lss.core.layers import SwiGLU, embed, embedding_table, linear, rms_norm
from keras_lss.core.task import ABSENT
from keras_lss.runtime.backend import Tensor


class LocalBlock(Block):
    def __init__(self, spec: Any) -> None:
        super().__init__(spec)
        width, read = spec.hidden_dim, 1 + 2 * len(spec.axes)
        self.table = embedding_table(self, "input", spec.input_symbols, width)
        self.mixes = [linear(read * width, width, f"mix_{i}") for i in range(spec.num_layers)]
        self.mlps = [SwiGLU(spec.mlp_dim, name=f"mlp_{i}") for i in range(spec.num_layers)]
        for mlp in self.mlps:
            mlp.build((None, width))

    def prepare(self, inputs: Inputs, training: Training | None) -> Any:
        x = inputs["x"]
        return ops.cast(embed(self.table, x), "float32"), (x != ABSENT)[..., None]

    def with_input(self, prepared: Any, state: Tensor) -> Tensor:
        return state + prepared[0]

    def iterate(
        self, prepared: Any, state: Tensor, training: Training | None, hooks: Hooks
    ) -> Tensor:
        embedding, present = prepared
        hidden = hooks("input", state + embedding if self.spec.recall else state)
        for index, (mix, mlp) in enumerate(zip(self.mixes, self.mlps, strict=True)):
            hidden += mix(_with_neighbours(ops.where(present, rms_norm(hidden), 0)))
            hidden = hooks(f"after_mlp_{index}", hidden + mlp(rms_norm(hidden)))
        return hidden

    @property
    def activation_names(self) -> list[str]:
        return ["input", *(f"after_mlp_{index}" for index in range(len(self.mlps)))]


def _with_neighbours(x: Tensor) -> Tensor:
    """Beyond the edge there are zeros."""
    parts = [x]
    for axis in range(1, len(x.shape) - 1):
        padded = ops.pad(x, [[int(a == axis)] * 2 for a in range(len(x.shape))])
        before = (slice(None),) * axis
        parts += [padded[*before, :-2], padded[*before, 2:]]
    return ops.concatenate(parts, axis=-1)
