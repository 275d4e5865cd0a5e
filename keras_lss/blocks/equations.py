"""Names as fixed ±1 codewords. Nothing is learned, so an unseen name is like any other."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_lss.circuits.circuit import ABSENT, MAX_OPERANDS, OPERATORS
from keras_lss.circuits.names import SHORT_CAPACITY, code_bits, generator_matrix
from keras_lss.core.layers import TENSORS, Operations, Shape, embedding_table, linear, nan_outside
from keras_lss.runtime.backend import Tensor


@keras.saving.register_keras_serializable(package="keras_lss")
class NameCode(keras.layers.Layer):
    """Integer names [...] -> codewords [..., code_bits]. The absent name, −1, becomes zeros.

    Words have 32 bits, or 64 for a `capacity` over 65,536 names.
    """

    def __init__(self, *, capacity: int = SHORT_CAPACITY, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.capacity = capacity
        self.code_bits = code_bits(capacity)

    def build(self, names_shape: Shape) -> None:
        """No weights. `summary()` hands this argument to `compute_output_shape` by its name."""

    def call(self, names: Tensor) -> Tensor:
        matrix = generator_matrix(self.capacity).astype("float32")
        names = ops.cast(names, "int32")[..., None]
        bits = ops.bitwise_and(ops.right_shift(names, np.arange(len(matrix), dtype="int32")), 1)
        sums = ops.matmul(ops.cast(bits, "float32"), matrix)
        signs = 1 - 2 * ops.bitwise_and(ops.cast(sums, "int32"), 1)
        bad = nan_outside(names, ABSENT, 2 ** len(matrix) - 1, "a name", self.compute_dtype)
        return ops.cast(ops.where(names == ABSENT, 0, signs), self.compute_dtype) + bad

    def compute_output_shape(self, names_shape: Shape) -> Shape:
        return (*names_shape, self.code_bits)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"capacity": self.capacity}


# What a node's equation says apart from names: its literal, or its operators.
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


# Names in the residual stream, for layers that take nothing else.
class NameProjection(keras.layers.Layer):
    """codes [..., code_bits], operand_codes [..., 3, code_bits] -> [..., hidden_dim]."""

    def __init__(self, hidden_dim: int, code_bits: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.project = linear((1 + MAX_OPERANDS) * code_bits, hidden_dim, "project")
        self.built = True

    def call(self, codes: Tensor, operand_codes: Tensor) -> Tensor:
        return self.project(ops.concatenate([codes, *ops.unstack(operand_codes, axis=2)], -1))
