"""Mechanism 1, recurrence: the one Transformer block that every iteration applies.

    h = h + Attention(norm(h), names)      fetch the operands' values
    h = h + MLP(norm(h)), several times    do the arithmetic

One position a node, with no position encoding and no causal mask.
"""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_lss.blocks.equations import NameCode, NodeEmbedding
from keras_lss.circuits.circuit import MAX_OPERANDS, OPERATORS, Signature
from keras_lss.core.block import Block, Inputs, Training, value_output_maps
from keras_lss.core.layers import (
    NO_HOOKS,
    Hooks,
    Shape,
    SwiGLU,
    in_chunks,
    join_heads,
    linear,
    recording,
    rms_norm,
    split_heads,
    through_mlps,
)
from keras_lss.runtime.backend import Tensor


@keras.saving.register_keras_serializable(package="keras_lss")
class RecurrentBlock(keras.layers.Layer):
    """Maps `hidden` to a tensor of the same shape.

    Call arguments:
        hidden: [batch, nodes, hidden_dim].
        codes: [batch, nodes, code_dim], each node's own name; zeros mark padding.
        operand_codes: [batch, nodes, 3, code_dim]; zeros for an absent operand.
        sharpness: a factor on the attention logits, one for all or one a circuit.
    """

    def __init__(
        self,
        num_heads: int = 4,
        key_dim: int = 32,
        value_dim: int = 24,
        num_mlps: int = 4,
        mlp_dim: int = 192,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.attention = NameAttention(num_heads, key_dim, value_dim, name="attention")
        self.mlps = [SwiGLU(mlp_dim, name=f"mlp_{index}") for index in range(num_mlps)]

    def build(self, hidden_shape: Shape, operand_codes_shape: Shape) -> None:
        self.attention.build(hidden_shape, operand_codes_shape)
        for mlp in self.mlps:
            mlp.build(hidden_shape)

    def call(
        self,
        hidden: Tensor,
        codes: Tensor,
        operand_codes: Tensor,
        sharpness: Tensor = 1.0,
        hooks: Hooks = NO_HOOKS,
    ) -> Tensor:
        hidden += self.attention(
            rms_norm(hidden), codes, operand_codes, sharpness=sharpness, hooks=hooks.of_layer(0)
        )
        return through_mlps(self.mlps, hooks("after_attention_0", hidden), hooks)

    def residual_stream(
        self, hidden: Tensor, codes: Tensor, operand_codes: Tensor, sharpness: Tensor = 1.0
    ) -> list[Tensor]:
        """`hidden` as it stands after the attention, and after each MLP."""
        names = ["after_attention_0", *(f"after_mlp_{i}" for i in range(len(self.mlps)))]
        seen: dict[str, Tensor] = {}
        self.call(hidden, codes, operand_codes, sharpness, recording(names, seen))
        return [seen[name] for name in names]

    def attention_weights(
        self, hidden: Tensor, codes: Tensor, operand_codes: Tensor, sharpness: Tensor = 1.0
    ) -> Tensor:
        """[batch, heads, nodes, nodes]. What a row lacks of 1 went to the sink."""
        seen: dict[str, Tensor] = {}
        self.call(hidden, codes, operand_codes, sharpness, recording(["attention_0"], seen))
        return seen["attention_0"]

    def compute_output_shape(self, hidden_shape: Shape, operand_codes_shape: Shape = ()) -> Shape:
        return hidden_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "num_heads": self.attention.num_heads,
            "key_dim": self.attention.key_dim,
            "value_dim": self.attention.value_dim,
            "num_mlps": len(self.mlps),
            "mlp_dim": self.mlps[0].mlp_dim,
        }


# Attention that learns to find a node's operands by their names.
#
#     query = Wq [hidden, operand names]     key = Wk [hidden, own name]     value = Wv hidden
#     weights = softmax([sharpness · query · key / √key_dim, 0])
#
# - Every node may attend to every other. Only padding is masked.
# - Names enter queries and keys alone, as positions do in DeBERTa.
# - The extra logit of 0 is a sink with no value: a head with nothing to find can rest there.
# - Weight that leaks to wrong nodes grows with their number; `sharpness` above 1 removes it.
@keras.saving.register_keras_serializable(package="keras_lss")
class NameAttention(keras.layers.Layer):
    """See `RecurrentBlock` for the arguments' shapes."""

    def __init__(self, num_heads: int, key_dim: int, value_dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_heads = num_heads
        self.key_dim = key_dim
        self.value_dim = value_dim

    def build(self, hidden_shape: Shape, operand_codes_shape: Shape) -> None:
        hidden_dim, (slots, code_dim) = hidden_shape[-1], operand_codes_shape[-2:]
        keys, values = self.num_heads * self.key_dim, self.num_heads * self.value_dim
        self.query = linear(hidden_dim + slots * code_dim, keys, "query")
        self.key = linear(hidden_dim + code_dim, keys, "key")
        self.value = linear(hidden_dim, values, "value")
        self.mix = linear(values, hidden_dim, "mix", gain=0.5)

    def call(
        self,
        hidden: Tensor,
        codes: Tensor,
        operand_codes: Tensor,
        sharpness: Tensor = 1.0,
        hooks: Hooks = NO_HOOKS,
    ) -> Tensor:
        query, key, padding = self._queries_and_keys(hidden, codes, operand_codes, sharpness)
        value = split_heads(self.value(hidden), self.num_heads)

        def attend(query: Tensor) -> Tensor:
            weights, total = _unnormalised_weights(query, key, padding)
            return ops.matmul(weights, value) / total

        if "attention" in hooks:  # What a row lacks of 1 went to the sink.
            weights, total = _unnormalised_weights(query, key, padding)
            found = ops.matmul(hooks("attention", weights / total), value)
        else:
            found = in_chunks(attend, query)
        return self.mix(join_heads(hooks("heads", found)))

    def _queries_and_keys(
        self, hidden: Tensor, codes: Tensor, operand_codes: Tensor, sharpness: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Both [batch, heads, nodes, key_dim], and which keys are padding."""
        query = self.query(ops.concatenate([hidden, *ops.unstack(operand_codes, axis=2)], -1))
        scale = ops.reshape(ops.cast(sharpness, query.dtype), (-1, 1, 1)) / self.key_dim**0.5
        key = self.key(ops.concatenate([hidden, codes], -1))
        padding = ops.all(codes == 0, axis=-1)[:, None, None, :]
        return split_heads(query * scale, self.num_heads), split_heads(key, self.num_heads), padding

    def compute_output_shape(self, hidden_shape: Shape, operand_codes_shape: Shape = ()) -> Shape:
        return hidden_shape

    def get_config(self) -> dict[str, Any]:
        names = ("num_heads", "key_dim", "value_dim")
        return super().get_config() | {name: getattr(self, name) for name in names}


def _unnormalised_weights(query: Tensor, key: Tensor, padding: Tensor) -> tuple[Tensor, Tensor]:
    """The softmax's numerators, and its denominator with the sink's term."""
    logits = ops.where(padding, -1e9, ops.matmul(query, ops.swapaxes(key, -1, -2)))
    top = ops.stop_gradient(ops.relu(ops.max(logits, axis=-1, keepdims=True)))
    weights = ops.exp(logits - top)
    return weights, ops.sum(weights, axis=-1, keepdims=True) + ops.exp(-top)


# One position a node, with `RecurrentBlock`: attention on values and names, then MLPs.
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
