"""A block in which each position of a sequence or a grid reads only the positions beside it.

It starts from h = state + Embed(x). Each layer passes a short message one step along every axis:

    z = norm(h);  m = W z;  h = h + MLP([z, m before, m after, ...])

Nothing depends on where a position is, so the same weights serve any length or size.
"""

import keras
from keras import ops

from keras_lss.layers.basics import (
    NO_HOOKS,
    Hooks,
    Shape,
    embed,
    embedding_table,
    linear,
    rms_norm,
    serializable,
    silu,
)
from keras_lss.runtime.backend import Tensor


@serializable
class CellEmbedding(keras.layers.Layer):
    """Maps symbols [...] to vectors [..., hidden_dim], and padding, −1, to zeros.

    For the few symbols of a task, it trains faster than `keras.layers.Embedding`.

    Args:
        input_dim: How many symbols there are.
        hidden_dim: The width of the result.
    """

    handles_padding = True

    def __init__(self, input_dim: int, hidden_dim: int, **kwargs: object) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.input_dim, self.hidden_dim = input_dim, hidden_dim

    def build(self, x_shape: object = None) -> None:
        self.table = embedding_table(self, "input", self.input_dim, self.hidden_dim)

    def call(self, x: Tensor) -> Tensor:
        return embed(self.table, x)


@serializable
class LocalBlock(keras.layers.Layer):
    """The block of `arrays` and `maze`. It keeps the shape [batch, *positions, width].

    Args:
        num_layers: How many positions news can travel in an iteration.
        message_dim: The width of a message.
        mlp_dim: The neurons in each layer.
    """

    handles_padding = True

    def __init__(
        self, num_layers: int = 2, message_dim: int = 16, mlp_dim: int = 64, **kwargs: object
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.num_layers, self.message_dim, self.mlp_dim = num_layers, message_dim, mlp_dim

    def build(self, hidden_shape: Shape) -> None:
        sizes = len(hidden_shape) - 2, hidden_shape[-1], self.message_dim, self.mlp_dim
        self.exchanges = [Exchange(*sizes, f"exchange_{i}") for i in range(self.num_layers)]

    def call(self, hidden: Tensor, mask: Tensor | None = None, hooks: Hooks = NO_HOOKS) -> Tensor:
        present = True if mask is None else mask[..., None]
        for index, exchange in enumerate(self.exchanges):
            hidden = exchange.update(hidden, present, hooks.of_layer(index))
        return hidden

    @property
    def activation_names(self) -> list[str]:
        stems = ("messages", "neurons", "after_mlp")
        return [f"{stem}_{index}" for index in range(self.num_layers) for stem in stems]


class Exchange(keras.layers.Layer):
    """One layer: a message out, and an update from those that come in."""

    def __init__(self, axes: int, width: int, message_dim: int, mlp_dim: int, name: str) -> None:
        super().__init__(name=name)
        heard_dim = width + 2 * axes * message_dim
        self.message = linear(width, message_dim, "message")
        self.gate = linear(heard_dim, mlp_dim, "gate")
        self.up = linear(heard_dim, mlp_dim, "up")
        self.down = linear(mlp_dim, width, "down", gain=0.5)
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
