"""A circuit's equations as vectors, and what the blocks that read them share."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_lss.core.block import Block, Inputs, Training
from keras_lss.core.layers import Shape, embed, embedding_table, linear, nan_outside
from keras_lss.core.spec import ModelSpec
from keras_lss.runtime.backend import Tensor
from keras_lss.tasks.circuits.circuit import ABSENT, MAX_OPERANDS, OPERATORS
from keras_lss.tasks.circuits.names import SHORT_CAPACITY, code_bits, generator_matrix
from keras_lss.tasks.circuits.settings import CircuitTable


@keras.saving.register_keras_serializable(package="keras_lss")
class NameCode(keras.layers.Layer):
    """Integer names [...] -> codewords [..., code_bits]. The absent name, −1, becomes zeros.

    Nothing is learned, so an unseen name is like any other.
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
        return (
            embed(self.literal, literals + 1)
            + embed(self.first, operators[..., 0] + 1)
            + embed(self.second, operators[..., 1] + 1)
            + bad[..., None]
        )

    def get_config(self) -> dict[str, Any]:
        names = ("modulus", "hidden_dim", "num_operators")
        return super().get_config() | {name: getattr(self, name) for name in names}


class NameProjection(keras.layers.Layer):
    """Names in the residual stream: codes [..., bits] and [..., 3, bits] -> [..., hidden_dim]."""

    def __init__(self, hidden_dim: int, code_bits: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.project = linear((1 + MAX_OPERANDS) * code_bits, hidden_dim, "project")
        self.built = True

    def call(self, codes: Tensor, operand_codes: Tensor) -> Tensor:
        return self.project(ops.concatenate([codes, *ops.unstack(operand_codes, axis=2)], -1))


def add_equation_layers(owner: keras.layers.Layer, spec: ModelSpec[CircuitTable, Any]) -> None:
    operators = len(spec.task_table.signature.words or OPERATORS)
    owner.name_code = NameCode(capacity=spec.architecture.name_capacity, name="name_code")
    owner.node_embedding = NodeEmbedding(
        spec.task_table.modulus, spec.hidden_dim, operators, name="node_embedding"
    )
    owner.name_code.build((None, None))
    owner.node_embedding.build((None, None))


def encode_equations(owner: keras.layers.Layer, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor]:
    """Each equation's embedding, the code of its name, and those of its operands' names."""
    embedding = ops.cast(owner.node_embedding(inputs["literals"], inputs["operators"]), "float32")
    return embedding, owner.name_code(inputs["names"]), owner.name_code(inputs["operand_names"])


class CircuitBlock(Block):
    """A block with attention and then `mlps`, whose heads the analyses can read."""

    attention_layers = 1
    attention_points: tuple[str, ...] = ("attention", "heads", "after_attention")

    @property
    def stream_names(self) -> list[str]:
        """The residual stream after the first attention, and after each MLP."""
        return ["after_attention_0", *(f"after_mlp_{index}" for index in range(len(self.mlps)))]

    @property
    def activation_names(self) -> list[str]:
        mlps = range(len(self.mlps))
        after = [f"{stem}_{index}" for index in mlps for stem in ("neurons", "after_mlp")]
        return ["input", *(f"{stem}_0" for stem in self.attention_points), *after]

    def refuse_if_closed(self) -> None:
        pass

    def by_node(self, inputs: Mapping[str, np.ndarray], activation: np.ndarray) -> np.ndarray:
        """A residual stream, or attention weights, with one position for each node."""
        return activation

    def head_maps(self) -> list[np.ndarray]:
        """Each head's map from what it attends to, to what it writes: [hidden_dim, hidden_dim]."""
        raise NotImplementedError

    def factor_tables(self) -> list[list[np.ndarray]]:
        """The embeddings that a head can read: of literals, of operators and of names."""
        raise NotImplementedError


class EquationBlock(CircuitBlock):
    """One position a node, which holds its equation and a fixed code for its name."""

    def __init__(self, spec: ModelSpec[CircuitTable, Any], **kwargs: Any) -> None:
        super().__init__(spec, **kwargs)
        add_equation_layers(self, spec)

    def prepare(self, inputs: Inputs, training: Training | None) -> Any:
        return encode_equations(self, inputs)


def value_output_maps(attention: keras.layers.Layer) -> list[np.ndarray]:
    values = np.split(attention.value.kernel.numpy(), attention.num_heads, axis=1)
    outputs = np.split(attention.mix.kernel.numpy(), attention.num_heads)
    return [value @ output for value, output in zip(values, outputs, strict=True)]
