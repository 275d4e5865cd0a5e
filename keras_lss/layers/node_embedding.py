"""What a node's equation says apart from names: its literal, or its operators."""

from typing import Any

import keras

from keras_lss.backend import Tensor
from keras_lss.circuits.circuit import ABSENT, OPERATORS
from keras_lss.layers.common import Shape, embedding_table
from keras_lss.layers.operations import TENSORS, Operations
from keras_lss.layers.ranges import nan_outside


@keras.saving.register_keras_serializable(package="keras_lss")
class NodeEmbedding(keras.layers.Layer):
    """literals [batch, nodes], operators [batch, nodes, 2] -> [batch, nodes, hidden_dim].

    The sum of one embedding for each factor. An absent factor, −1, has a row of its own.
    """

    def __init__(
        self, modulus: int, hidden_dim: int, num_operators: int = len(OPERATORS), **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.modulus = modulus
        self.hidden_dim = hidden_dim
        self.num_operators = num_operators

    def build(self, literals_shape: Shape) -> None:
        operators = self.num_operators + 1
        self.literal = embedding_table(self, "literal", self.modulus + 1, self.hidden_dim)
        self.first = embedding_table(self, "first_operator", operators, self.hidden_dim)
        self.second = embedding_table(self, "second_operator", operators, self.hidden_dim)

    def call(self, literals: Tensor, operators: Tensor) -> Tensor:
        dtype, last = self.compute_dtype, self.num_operators - 1
        bad = nan_outside(literals, ABSENT, self.modulus - 1, "a literal", dtype)
        bad += keras.ops.sum(nan_outside(operators, ABSENT, last, "an operator", dtype), axis=-1)
        return self.formula(TENSORS, literals, operators) + bad[..., None]

    def formula(self, op: Operations, literals: Tensor, operators: Tensor) -> Any:
        return (
            op.embed(self.literal, literals + 1)
            + op.embed(self.first, operators[..., 0] + 1)
            + op.embed(self.second, operators[..., 1] + 1)
        )

    def get_config(self) -> dict[str, Any]:
        names = ("modulus", "hidden_dim", "num_operators")
        return super().get_config() | {name: getattr(self, name) for name in names}
