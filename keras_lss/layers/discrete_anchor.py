"""Mechanism 3, discrete anchoring:  state = Embed(argmax(logits)).

Whatever an iteration got nearly right becomes exactly right, so the thousandth iteration
starts from the same kind of state as the first. No gradient passes the argmax.
"""

from typing import Any

import keras
from keras import ops

from keras_lss.backend import Tensor
from keras_lss.layers.common import Shape, embed, embedding_table


@keras.saving.register_keras_serializable(package="keras_lss")
class DiscreteAnchor(keras.layers.Layer):
    """logits [batch, nodes, modulus + 1] -> state [batch, nodes, hidden_dim]."""

    def __init__(self, hidden_dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.hidden_dim = hidden_dim

    def build(self, logits_shape: Shape) -> None:
        self.table = embedding_table(self, "value", logits_shape[-1], self.hidden_dim)

    def call(self, logits: Tensor) -> Tensor:
        return self.embed(ops.argmax(logits, axis=-1))

    def embed(self, values: Tensor) -> Tensor:
        """The state that holds these values; `modulus` stands for empty."""
        return embed(self.table, values)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"hidden_dim": self.hidden_dim}
