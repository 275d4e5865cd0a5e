"""A token as the sum of the authors' four factors: syntax kind, variable, operator, value."""

from typing import Any

import keras
from keras import ops

from keras_lss.backend import Tensor
from keras_lss.encodings.tokens import FIRST_OPERATOR, Vocabulary
from keras_lss.layers.common import Shape, embed, embedding_table


class TokenEmbedding(keras.layers.Layer):
    """tokens [batch, length] -> [batch, length, hidden_dim].

    A factor that does not apply to a token adds nothing; its kind says as much.
    """

    def __init__(
        self, vocabulary: Vocabulary, name_capacity: int, hidden_dim: int, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.vocabulary = vocabulary
        self.name_capacity = name_capacity
        self.hidden_dim = hidden_dim

    def build(self, tokens_shape: Shape) -> None:
        self.kind = embedding_table(self, "kind", FIRST_OPERATOR + 3, self.hidden_dim)
        self.variable = embedding_table(self, "variable", self.name_capacity, self.hidden_dim)
        self.operator = embedding_table(
            self, "operator", self.vocabulary.operators, self.hidden_dim
        )
        self.number = embedding_table(self, "number", self.vocabulary.modulus, self.hidden_dim)

    def call(self, tokens: Tensor) -> Tensor:
        first_number, first_name = self.vocabulary.first_number, self.vocabulary.first_name
        kinds = ops.minimum(tokens, FIRST_OPERATOR)  # Then operator, number and name.
        kinds += ops.cast(tokens >= first_number, "int32") + ops.cast(tokens >= first_name, "int32")
        return (
            embed(self.kind, kinds)
            + embed(self.variable, tokens - first_name)
            + embed(self.operator, tokens - FIRST_OPERATOR)
            + embed(self.number, tokens - first_number)
        )
