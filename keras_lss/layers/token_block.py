"""The authors' recurrent block: causal, pre-norm layers over the tokens of the equations.

    tokens[the one that defines a node] += the node's state
    h = h + Attention(norm(h));  h = h + MLP(norm(h)),  for each layer

A node is read at the token that defines it.
"""

from collections.abc import Iterator
from typing import Any

import keras
from keras import ops

from keras_lss.backend import Tensor
from keras_lss.layers.common import Shape, dropout, gelu_mlp, rms_norm
from keras_lss.layers.relative_attention import RelativeAttention


@keras.saving.register_keras_serializable(package="keras_lss")
class TokenBlock(keras.layers.Layer):
    """Maps `state` to a tensor of the same shape.

    Call arguments:
        state: [batch, nodes, hidden_dim].
        tokens: [batch, length, hidden_dim], embedded.
        defined_at: [batch, nodes], the token that defines each node; −1 for padding.
        sharpness: a factor on the attention logits, one for all or one a circuit.
        seed: an integer that switches dropout on.
    """

    def __init__(
        self,
        num_layers: int,
        num_heads: int,
        mlp_dim: int,
        window: int,
        dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.mlp_dim = mlp_dim
        self.dropout = dropout
        self.attentions = [
            RelativeAttention(num_heads, window, name=f"attention_{index}")
            for index in range(num_layers)
        ]

    def build(self, state_shape: Shape) -> None:
        self.mlps = []
        for index, attention in enumerate(self.attentions):
            attention.build(state_shape)
            self.mlps.append(gelu_mlp(state_shape[-1], self.mlp_dim, f"mlp_{index}"))

    def call(
        self,
        state: Tensor,
        tokens: Tensor,
        defined_at: Tensor,
        sharpness: Tensor = 1.0,
        seed: Tensor | None = None,
    ) -> Tensor:
        *_, last = self._stages(state, tokens, defined_at, sharpness, seed)
        return ops.matmul(_places(defined_at, last), last)

    def residual_stream(
        self, state: Tensor, tokens: Tensor, defined_at: Tensor, sharpness: Tensor = 1.0
    ) -> list[Tensor]:
        """Each node as it stands after the first attention, and after each MLP."""
        stages = list(self._stages(state, tokens, defined_at, sharpness))
        return [ops.matmul(_places(defined_at, x), x) for x in [stages[1], *stages[2::2]]]

    def attention_weights(
        self, state: Tensor, tokens: Tensor, defined_at: Tensor, sharpness: Tensor = 1.0
    ) -> Tensor:
        """[batch, layers × heads, nodes, nodes]: from a node, to all the tokens of an equation."""
        stages = list(self._stages(state, tokens, defined_at, sharpness))
        weights = [
            attention.attention_weights(rms_norm(hidden), sharpness)
            for attention, hidden in zip(self.attentions, stages[::2], strict=False)
        ]
        places = _places(defined_at, tokens)
        # An equation ends one token after the name that it defines.
        ended = ops.cumsum(ops.pad(ops.sum(places, axis=1), [[0, 0], [2, 0]])[:, :-2], axis=1)
        equations = ops.one_hot(ops.cast(ended, "int32"), ops.shape(state)[1])
        return ops.einsum("bnl,bhlm,bme->bhne", places, ops.concatenate(weights, 1), equations)

    def _stages(
        self,
        state: Tensor,
        tokens: Tensor,
        defined_at: Tensor,
        sharpness: Tensor,
        seed: Tensor | None = None,
    ) -> Iterator[Tensor]:
        """All the tokens at the start, and after each attention and each MLP."""
        hidden = tokens + ops.matmul(ops.swapaxes(_places(defined_at, tokens), 1, 2), state)
        yield hidden
        for index, (attention, mlp) in enumerate(zip(self.attentions, self.mlps, strict=True)):
            update = attention(rms_norm(hidden), sharpness=sharpness)
            hidden += dropout(update, self.dropout, seed, 2 * index)
            yield hidden
            hidden += dropout(mlp(rms_norm(hidden)), self.dropout, seed, 2 * index + 1)
            yield hidden

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "num_layers": len(self.attentions),
            "num_heads": self.attentions[0].num_heads,
            "mlp_dim": self.mlp_dim,
            "window": self.attentions[0].window,
            "dropout": self.dropout,
        }


def _places(defined_at: Tensor, tokens: Tensor) -> Tensor:
    """[batch, nodes, length], one-hot."""
    return ops.one_hot(defined_at, ops.shape(tokens)[1], dtype=tokens.dtype)
