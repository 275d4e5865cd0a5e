"""A circuit's equations as vectors, with one position for each node."""

from collections.abc import Mapping

import keras
import numpy as np
from keras import ops

from keras_lss.layers.basics import Shape, embed, embedding_table, linear, nan_outside, serializable
from keras_lss.runtime.backend import Tensor
from keras_lss.tasks.circuits.circuit import ABSENT, MAX_OPERANDS, OPERATORS
from keras_lss.tasks.circuits.inputs import model_inputs
from keras_lss.tasks.circuits.names import SHORT_CAPACITY, code_bits, generator_matrix


@serializable
class NameCode(keras.layers.Layer):
    """Integer names [...] -> codewords [..., code_bits]. The absent name, −1, becomes zeros.

    Nothing is learned, so an unseen name is like any other.

    Args:
        capacity: How many names there are. Words have 32 bits, or 64 for over 65,536 names.
    """

    def __init__(self, *, capacity: int = SHORT_CAPACITY, **kwargs: object) -> None:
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


@serializable
class NodeEmbedding(keras.layers.Layer):
    """literals [batch, nodes], operators [batch, nodes, 2] -> [batch, nodes, hidden_dim].

    The sum of one embedding for each factor. An absent factor, −1, has a row of its own.

    Args:
        modulus: How many values a literal may take.
        hidden_dim: The width of the result.
        num_operators: How many operators there are.
    """

    def __init__(
        self, modulus: int, hidden_dim: int, num_operators: int = len(OPERATORS), **kwargs: object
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
        return (
            embed(self.literal, literals + 1)
            + embed(self.first, operators[..., 0] + 1)
            + embed(self.second, operators[..., 1] + 1)
            + bad[..., None]
        )


class NameProjection(keras.layers.Layer):
    """Names in the residual stream: codes [..., bits] and [..., 3, bits] -> [..., hidden_dim]."""

    def __init__(self, hidden_dim: int, code_bits: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.project = linear((1 + MAX_OPERANDS) * code_bits, hidden_dim, "project")
        self.built = True

    def call(self, codes: Tensor, operand_codes: Tensor) -> Tensor:
        return self.project(ops.concatenate([codes, *ops.unstack(operand_codes, axis=2)], -1))


@serializable
class CircuitEmbedding(keras.layers.Layer):
    """Embeds the arrays of `circuits.stack` for a `LatentSolver`.

    It returns each equation's vector, and offers the block the `codes` of the nodes' names and the
    `operand_codes`. Equation i has the name i, unless the input has `names` and `operand_names`.

    Args:
        modulus: How many values a node may take.
        hidden_dim: The width of the state.
        num_operators: How many operators there are.
        name_capacity: How many names there are.
        project_names: Whether to add the names to the vectors, for a block that takes no codes.
    """

    handles_padding = True

    def __init__(
        self,
        modulus: int,
        hidden_dim: int,
        num_operators: int = len(OPERATORS),
        name_capacity: int = SHORT_CAPACITY,
        project_names: bool = False,
        **kwargs: object,
    ) -> None:
        super().__init__(**kwargs)
        self.project_names, self.name_capacity = project_names, name_capacity
        self.name_code = NameCode(capacity=name_capacity, name="name_code")
        self.node_embedding = NodeEmbedding(modulus, hidden_dim, num_operators, name="nodes")

    def build(self, inputs_shape: object = None) -> None:
        self.name_code.build((None, None))
        self.node_embedding.build((None, None))
        if self.project_names:
            self.names = NameProjection(self.node_embedding.hidden_dim, self.name_code.code_bits)

    def call(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        inputs = inputs if "names" in inputs else model_inputs(inputs, ops)
        embedded = ops.cast(self.node_embedding(inputs["literals"], inputs["operators"]), "float32")
        codes, operand_codes = (self.name_code(inputs[key]) for key in ("names", "operand_names"))
        if self.project_names:
            embedded += ops.cast(self.names(codes, operand_codes), "float32")
        mask = inputs["names"] != ABSENT
        return {"embedded": embedded, "codes": codes, "operand_codes": operand_codes, "mask": mask}

    def factor_tables(self) -> list[list[np.ndarray]]:
        """The embeddings that a head can read: of literals, of operators and of names."""
        nodes = self.node_embedding
        return [[nodes.literal.numpy()], [nodes.first.numpy(), nodes.second.numpy()], []]
