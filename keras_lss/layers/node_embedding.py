"""What a node's equation says apart from names: its literal, or its operators."""

from typing import Any

import keras

from keras_lss.backend import Tensor
from keras_lss.circuits.circuit import OPERATORS
from keras_lss.layers.common import Shape, embed, embedding_table


@keras.saving.register_keras_serializable(package="keras_lss")
class NodeEmbedding(keras.layers.Layer):
    """literals [batch, nodes], operators [batch, nodes, 2] -> [batch, nodes, hidden_dim].

    The sum of one embedding for each factor. An absent factor, −1, has a row of its own.
    """

    def __init__(self, modulus: int, hidden_dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.modulus = modulus
        self.hidden_dim = hidden_dim

    def build(self, literals_shape: Shape) -> None:
        operators = len(OPERATORS) + 1
        self.literal = embedding_table(self, "literal", self.modulus + 1, self.hidden_dim)
        self.first = embedding_table(self, "first_operator", operators, self.hidden_dim)
        self.second = embedding_table(self, "second_operator", operators, self.hidden_dim)

    def call(self, literals: Tensor, operators: Tensor) -> Tensor:
        return (
            embed(self.literal, literals + 1)
            + embed(self.first, operators[..., 0] + 1)
            + embed(self.second, operators[..., 1] + 1)
        )

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"modulus": self.modulus, "hidden_dim": self.hidden_dim}
