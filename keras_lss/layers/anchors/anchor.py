"""What every anchor offers."""

from typing import Any

import keras

from keras_lss.backend import Tensor
from keras_lss.layers.common import Shape, embed, embedding_table
from keras_lss.layers.ranges import nan_outside


class Anchor(keras.layers.Layer):
    """Subclass it, and write `next_state`. `table` is [modulus + 1, hidden_dim]."""

    def __init__(self, hidden_dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.hidden_dim = hidden_dim

    def build(self, logits_shape: Shape) -> None:
        self.table = embedding_table(self, "value", logits_shape[-1], self.hidden_dim)

    def next_state(self, hidden: Tensor, logits: Tensor, seed: Tensor | None) -> Tensor:
        """[batch, nodes, hidden_dim], from `hidden` of that shape and the head's `logits`.

        `seed` is an integer for `parts.uniform` in training, and `None` when solving.
        """
        raise NotImplementedError("an anchor defines next_state(hidden, logits, seed)")

    def embed(self, values: Tensor) -> Tensor:
        """The state that holds these values; `modulus` stands for empty."""
        bad = nan_outside(values, 0, self.table.shape[0] - 1, "a value", self.table.dtype)
        return embed(self.table, values) + bad[..., None]

    def compute_output_shape(self, logits_shape: Shape) -> Shape:
        return (*logits_shape[:-1], self.hidden_dim)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"hidden_dim": self.hidden_dim}
