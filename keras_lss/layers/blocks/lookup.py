"""The provable block: its attention sees names alone, so it runs once for a circuit."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_lss.backend import Tensor
from keras_lss.circuits.circuit import ABSENT
from keras_lss.layers.blocks.block import Inputs, Training
from keras_lss.layers.blocks.nodes import NodeBlock, encode_nodes
from keras_lss.layers.common import in_chunks
from keras_lss.layers.hooks import Hooks
from keras_lss.layers.lookup_layers import LookupLayers
from keras_lss.layers.operations import TENSORS, Operations


class LookupBlock(NodeBlock):
    """Each operand slot counts as a head. They share their weights."""

    has_sink = False

    def make_layer(self, code_bits: int) -> keras.layers.Layer:
        sizes, slots = self.settings, self.signature.max_operands
        widths = sizes.value_dim, sizes.num_mlps, sizes.mlp_dim
        return LookupLayers(sizes.hidden_dim, code_bits, slots, *widths, name="block")

    def prepare(self, inputs: Inputs, training: Training | None) -> Any:
        """With the node that each slot found [batch, slots, nodes, 1]; in training, weights."""
        embedding, codes, operand_codes = encode_nodes(self.model, inputs)
        asked = ops.swapaxes(operand_codes[:, :, : self.signature.max_operands], 1, 2)
        asked, codes = ops.cast(asked, "float32"), ops.cast(codes[:, None], "float32")
        lookup, used = self.model.block.lookup, asked[..., :1] != 0
        if training:
            weights = lookup.weights_over(asked, codes, training.sharpness[:, None, None, None])
            return embedding, ops.where(used, weights, 0.0)
        found = in_chunks(lambda chunk: lookup.find(chunk, codes)[0][..., None], asked)
        return embedding, ops.where(used, found, ABSENT)

    def iterate(
        self, prepared: Any, state: Tensor, training: Training | None, hooks: Hooks
    ) -> Tensor:
        embedding, attention = prepared
        layers = self.model.block
        values = layers.value(state)[:, None]
        if training:
            found = ops.matmul(attention, values)
        elif "attention_0" in hooks:
            weights = ops.one_hot(attention[..., 0], ops.shape(state)[1], dtype="float32")
            found = ops.matmul(hooks("attention_0", weights), values)
        else:
            batch, _, nodes, _ = ops.shape(attention)
            places = attention[..., 0] + nodes * ops.arange(batch, dtype="int32")[:, None, None]
            found = ops.take(ops.reshape(values, (-1, values.shape[-1])), ops.maximum(places, 0), 0)
            found = ops.where(attention == ABSENT, 0.0, found)
        slots = ops.unstack(hooks("heads_0", found), self.signature.max_operands, axis=1)
        return layers.combine(ops.cast(embedding, layers.compute_dtype), slots, hooks)

    def logits_from_symbols(
        self, literals: Tensor, operators: Tensor, operand_values: Tensor, op: Operations = TENSORS
    ) -> Any:
        """An iteration of single nodes, given the values that each found; −1 for an absent slot."""
        model, layers = self.model, self.model.block
        found = [
            op.linear(layers.value, op.embed(model.anchor.table, operand_values[..., slot]))
            for slot in range(self.signature.max_operands)
        ]
        embedding = op.run(model.node_embedding, literals, operators)
        return op.run(model.head, layers.combine(embedding, found, op=op))

    def head_maps(self) -> list[np.ndarray]:
        layers = self.model.block
        outputs = np.split(layers.mix.kernel.numpy(), self.signature.max_operands)
        return [layers.value.kernel.numpy() @ output for output in outputs]

    def factor_tables(self) -> list[list[np.ndarray]]:
        """A head reads the state alone."""
        return [[], [], []]
