"""A token as the sum of the authors' four factors: syntax kind, variable, operator, value."""

from typing import Any

import keras
from keras import ops

from keras_lss.backend import Tensor
from keras_lss.circuits.circuit import OPERATORS
from keras_lss.circuits.tokens import FIRST_NUMBER, FIRST_OPERATOR
from keras_lss.layers.common import Shape, embed, embedding_table


@keras.saving.register_keras_serializable(package="keras_lss")
class TokenEmbedding(keras.layers.Layer):
    """tokens [batch, length] -> [batch, length, hidden_dim].

    A factor that does not apply to a token adds nothing; its kind says as much.
    """

    def __init__(self, modulus: int, name_capacity: int, hidden_dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.modulus = modulus
        self.name_capacity = name_capacity
        self.hidden_dim = hidden_dim

    def build(self, tokens_shape: Shape) -> None:
        self.kind = embedding_table(self, "kind", FIRST_OPERATOR + 3, self.hidden_dim)
        self.variable = embedding_table(self, "variable", self.name_capacity, self.hidden_dim)
        self.operator = embedding_table(self, "operator", len(OPERATORS), self.hidden_dim)
        self.number = embedding_table(self, "number", self.modulus, self.hidden_dim)

    def call(self, tokens: Tensor) -> Tensor:
        first_name = FIRST_NUMBER + self.modulus
        kinds = ops.minimum(tokens, FIRST_OPERATOR)  # Then operator, number and name.
        kinds += ops.cast(tokens >= FIRST_NUMBER, "int32") + ops.cast(tokens >= first_name, "int32")
        return (
            embed(self.kind, kinds)
            + embed(self.variable, tokens - first_name)
            + embed(self.operator, tokens - FIRST_OPERATOR)
            + embed(self.number, tokens - FIRST_NUMBER)
        )

    def get_config(self) -> dict[str, Any]:
        names = ("modulus", "name_capacity", "hidden_dim")
        return super().get_config() | {name: getattr(self, name) for name in names}
