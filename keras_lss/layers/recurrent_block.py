"""Mechanism 1, recurrence: the one Transformer block that every iteration applies.

    h = h + Attention(norm(h), names)      fetch the operands' values
    h = h + MLP(norm(h)), several times    do the arithmetic

One position a node, with no position encoding and no causal mask.
"""

from typing import Any

import keras

from keras_lss.backend import Tensor
from keras_lss.layers.common import Shape, rms_norm
from keras_lss.layers.hooks import NO_HOOKS, Hooks, recording
from keras_lss.layers.name_attention import NameAttention
from keras_lss.layers.swiglu import SwiGLU, through_mlps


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
