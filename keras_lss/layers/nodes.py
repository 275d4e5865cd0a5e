"""Our own block for circuits: attention on values and names, and then MLPs.

    h = h + Attention(norm(h), names)      fetch the operands' values
    h = h + MLP(norm(h)), several times    do the arithmetic

One position a node, with no position encoding and no causal mask.
"""

import keras
import numpy as np
from keras import ops

from keras_lss.layers.basics import (
    NO_HOOKS,
    Hooks,
    Shape,
    SwiGLU,
    in_chunks,
    join_heads,
    linear,
    mlp_names,
    rms_norm,
    serializable,
    split_heads,
    through_mlps,
    value_output_maps,
)
from keras_lss.runtime.backend import Tensor


@serializable
class RecurrentBlock(keras.layers.Layer):
    """The block of `ds_ec`. It maps `hidden` to a tensor of the same shape.

    Args:
        num_heads: The attention heads. Each operand needs one of its own.
        key_dim: The width of each head's queries and keys.
        value_dim: The width of each head's values.
        num_mlps: How many gated MLPs follow the attention.
        mlp_dim: The neurons in each of them.
        sharpness: The factor on attention logits, unless a call gives another.
        reads_names: If false, the codes say only which nodes are padding, and `hidden` must
            carry the names.

    Call arguments:
        hidden: [batch, nodes, hidden_dim].
        codes: [batch, nodes, code_dim], each node's own name; zeros mark padding.
        operand_codes: [batch, nodes, 3, code_dim]; zeros for an absent operand.
        sharpness: a factor on the attention logits, one for all or one a circuit.
    """

    handles_padding = True
    has_sink = True  # Attention may rest on no node at all.
    attention_layers = 1

    def __init__(
        self,
        num_heads: int = 4,
        key_dim: int = 32,
        value_dim: int = 24,
        num_mlps: int = 4,
        mlp_dim: int = 192,
        sharpness: float = 1.0,
        reads_names: bool = True,
        **kwargs: object,
    ) -> None:
        super().__init__(**kwargs)
        self.sharpness, self.reads_names = sharpness, reads_names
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
        sharpness: Tensor | None = None,
        hooks: Hooks = NO_HOOKS,
    ) -> Tensor:
        sharpness = self.sharpness if sharpness is None else sharpness
        if not self.reads_names:
            codes, operand_codes = ops.abs(codes), ops.zeros_like(operand_codes)
        hidden += self.attention(
            rms_norm(hidden), codes, operand_codes, sharpness=sharpness, hooks=hooks.of_layer(0)
        )
        return through_mlps(self.mlps, hooks("after_attention_0", hidden), hooks)

    def compute_output_shape(self, hidden_shape: Shape, operand_codes_shape: Shape = ()) -> Shape:
        return hidden_shape

    @property
    def activation_names(self) -> list[str]:
        stems = ("queries", "keys", "scores", "attention", "heads", "after_attention")
        return [*(f"{stem}_0" for stem in stems), *mlp_names(self.mlps)]

    def head_maps(self) -> list[np.ndarray]:
        return value_output_maps(self.attention)


@serializable
class NameAttention(keras.layers.Layer):
    """Attention that learns to find a node's operands by their names.

        query = Wq [hidden, operand names]     key = Wk [hidden, own name]     value = Wv hidden
        weights = softmax([sharpness · query · key / √key_dim, 0])

    - Every node may attend to every other. Only padding is masked.
    - Names enter queries and keys alone, as positions do in DeBERTa.
    - The extra logit of 0 is a sink with no value: a head with nothing to find can rest there.
    - Weight that leaks to wrong nodes grows with their number; `sharpness` above 1 removes it.
    """

    def __init__(self, num_heads: int, key_dim: int, value_dim: int, **kwargs: object) -> None:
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
        query, key = hooks("queries", query), hooks("keys", key)
        value = split_heads(self.value(hidden), self.num_heads)

        def attend(query: Tensor) -> Tensor:
            weights, total = _unnormalised_weights(query, key, padding)
            return ops.matmul(weights, value) / total

        if "attention" in hooks or "scores" in hooks:  # What a row lacks of 1 went to the sink.
            weights, total = _unnormalised_weights(query, key, padding, hooks)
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


def _unnormalised_weights(
    query: Tensor, key: Tensor, padding: Tensor, hooks: Hooks = NO_HOOKS
) -> tuple[Tensor, Tensor]:
    """The softmax's numerators, and its denominator with the sink's term."""
    logits = ops.where(padding, -1e9, hooks("scores", ops.matmul(query, ops.swapaxes(key, -1, -2))))
    top = ops.stop_gradient(ops.relu(ops.max(logits, axis=-1, keepdims=True)))
    weights = ops.exp(logits - top)
    return weights, ops.sum(weights, axis=-1, keepdims=True) + ops.exp(-top)
