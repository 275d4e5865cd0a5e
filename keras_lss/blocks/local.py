"""A block in which each position of a sequence or a grid reads only the positions beside it.

It starts from h = state + Embed(x). Each layer passes a short message one step along every axis:

    z = norm(h);  m = W z;  h = h + MLP([z, m before, m after, ...])

Nothing depends on where a position is, so the same weights serve any length or size.
"""

from typing import Any

import keras
from keras import ops

from keras_lss.blocks.local_solving import solve_locally
from keras_lss.core.block import Block, Hooks, Inputs, Training
from keras_lss.core.layers import embed, embedding_table, linear, rms_norm, silu
from keras_lss.core.spec import ModelSpec
from keras_lss.core.task import ABSENT, Ending
from keras_lss.recipe.blocks import LocalModel
from keras_lss.runtime.backend import Tensor


class CellBlock(Block):
    """What the blocks that read the field `x` share: its embedding, and which cells are padding."""

    def __init__(self, spec: ModelSpec[Any, Any], embedding_dim: int) -> None:
        super().__init__(spec)
        self.table = embedding_table(self, "input", spec.input_symbols, embedding_dim)

    def prepare(self, inputs: Inputs, training: Training | None) -> Any:
        x = inputs["x"]
        return ops.cast(embed(self.table, x), "float32"), (x != ABSENT)[..., None]

    def with_input(self, prepared: Any, state: Tensor) -> Tensor:
        return state + prepared[0]

    def recalled(self, prepared: Any, state: Tensor) -> Tensor:
        return self.with_input(prepared, state) if self.spec.architecture.recall else state


class LocalBlock(CellBlock):
    def __init__(self, spec: ModelSpec[Any, LocalModel]) -> None:
        super().__init__(spec, spec.hidden_dim)
        sizes, axes = spec.architecture, len(spec.axes)
        self.exchanges = [Exchange(sizes, axes, f"exchange_{i}") for i in range(sizes.num_layers)]

    def iterate(
        self, prepared: Any, state: Tensor, training: Training | None, hooks: Hooks
    ) -> Tensor:
        hidden = hooks("input", self.recalled(prepared, state))
        for index, exchange in enumerate(self.exchanges):
            hidden = exchange.update(hidden, prepared[1], hooks.of_layer(index))
        return hidden

    @property
    def activation_names(self) -> list[str]:
        stems, layers = ("messages", "neurons", "after_mlp"), range(len(self.exchanges))
        return ["input", *(f"{stem}_{index}" for index in layers for stem in stems)]

    def solve_finite(self, model: Any, examples: list[Any], caps: list[int]) -> list[Ending]:
        task = model.task
        fields = [task.batch_of([each], task.shape_of(each))["x"][0] for each in examples]
        return solve_locally(model, fields, caps)


class Exchange(keras.layers.Layer):
    """One layer: a message out, and an update from those that come in."""

    def __init__(self, sizes: LocalModel, axes: int, name: str) -> None:
        super().__init__(name=name)
        heard_dim = sizes.hidden_dim + 2 * axes * sizes.message_dim
        self.message = linear(sizes.hidden_dim, sizes.message_dim, "message")
        self.gate = linear(heard_dim, sizes.mlp_dim, "gate")
        self.up = linear(heard_dim, sizes.mlp_dim, "up")
        self.down = linear(sizes.mlp_dim, sizes.hidden_dim, "down", gain=0.5)
        self.built = True

    def update(self, hidden: Tensor, present: Tensor, hooks: Hooks) -> Tensor:
        """Padding sends no message, so it reads as the edge does."""
        own = ops.cast(rms_norm(hidden), self.compute_dtype)
        messages = hooks("messages", ops.where(present, self.message(own), 0))
        heard = ops.concatenate([own, *_beside(messages)], axis=-1)
        neurons = hooks("neurons", silu(self.gate(heard)) * self.up(heard))
        return hooks("after_mlp", hidden + ops.cast(self.down(neurons), hidden.dtype))


def _beside(messages: Tensor) -> list[Tensor]:
    """What each position hears from before it and from after it, along each axis."""
    heard, rank = [], len(messages.shape)
    for axis in range(1, rank - 1):
        padded = ops.pad(messages, [(1, 1) if each == axis else (0, 0) for each in range(rank)])
        leading = (slice(None),) * axis
        heard += [padded[(*leading, slice(None, -2))], padded[(*leading, slice(2, None))]]
    return heard
