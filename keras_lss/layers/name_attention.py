"""Attention that learns to find a node's operands by their names.

    query = Wq [hidden, operand names]     key = Wk [hidden, own name]     value = Wv hidden
    weights = softmax([sharpness · query · key / √key_dim, 0])

- Every node may attend to every other. Only padding is masked.
- Names enter queries and keys alone, as positions do in DeBERTa.
- The extra logit of 0 is a sink with no value: a head with nothing to find can rest there.
- Weight that leaks to wrong nodes grows with their number; `sharpness` above 1 removes it.
"""

from typing import Any

import keras
from keras import ops

from keras_lss.backend import Tensor
from keras_lss.layers.common import Shape, in_chunks, join_heads, linear, split_heads
from keras_lss.layers.hooks import NO_HOOKS, Hooks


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
