"""One position a node, with `RecurrentBlock`: attention on values and names, then MLPs."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_lss.backend import Tensor
from keras_lss.circuits.circuit import MAX_OPERANDS, OPERATORS
from keras_lss.circuits.signature import Signature
from keras_lss.layers.blocks.block import Block, Inputs, Training, value_output_maps
from keras_lss.layers.hooks import Hooks
from keras_lss.layers.name_code import NameCode
from keras_lss.layers.node_embedding import NodeEmbedding
from keras_lss.layers.recurrent_block import RecurrentBlock


class NodeBlock(Block):
    has_sink = True

    def build(self) -> None:
        add_node_encoders(self.model, self.settings, self.signature)
        self.model.block = self.make_layer(self.model.name_code.code_bits)

    def make_layer(self, code_bits: int) -> keras.layers.Layer:
        return recurrent_block(self.settings, code_bits, "block")

    def prepare(self, inputs: Inputs, training: Training | None) -> Any:
        return encode_nodes(self.model, inputs)

    def iterate(
        self, prepared: Any, state: Tensor, training: Training | None, hooks: Hooks
    ) -> Tensor:
        embedding, *codes = prepared
        sharpness = training.sharpness if training else self.settings.sharpness
        hidden = hooks("input", state + embedding)
        return self.model.block(hidden, *codes, sharpness=sharpness, hooks=hooks)

    def head_maps(self) -> list[np.ndarray]:
        return value_output_maps(self.model.block.attention)

    def factor_tables(self) -> list[list[np.ndarray]]:
        """Names enter queries and keys alone."""
        nodes = self.model.node_embedding
        return [[nodes.literal.numpy()], [nodes.first.numpy(), nodes.second.numpy()], []]


def add_node_encoders(model: keras.Model, settings: Any, signature: Signature) -> None:
    operators = len(signature.words or OPERATORS)
    model.name_code = NameCode(capacity=settings.name_capacity, name="name_code")
    model.node_embedding = NodeEmbedding(
        signature.modulus, settings.hidden_dim, operators, name="node_embedding"
    )
    model.name_code.build((None, None))
    model.node_embedding.build((None, None))


def encode_nodes(model: keras.Model, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor]:
    """Each equation's embedding, the code of its name, and those of its operands' names."""
    embedding = ops.cast(model.node_embedding(inputs["literals"], inputs["operators"]), "float32")
    return embedding, model.name_code(inputs["names"]), model.name_code(inputs["operand_names"])


def recurrent_block(sizes: Any, code_bits: int, name: str) -> RecurrentBlock:
    block = RecurrentBlock(
        sizes.num_heads, sizes.key_dim, sizes.value_dim, sizes.num_mlps, sizes.mlp_dim, name=name
    )
    block.build((None, None, sizes.hidden_dim), (None, None, MAX_OPERANDS, code_bits))
    return block
