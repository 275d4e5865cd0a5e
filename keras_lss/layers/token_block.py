"""The authors' recurrent block: causal, pre-norm layers over the tokens of the equations.

    tokens[the one that defines a node] += the node's state
    h = h + Attention(norm(h));  h = h + MLP(norm(h)),  for each layer

A node is read at the token that defines it.
"""

from typing import Any

import keras
from keras import ops

from keras_lss.backend import Tensor
from keras_lss.layers.common import Shape, dropout, gelu_mlp, rms_norm
from keras_lss.layers.hooks import NO_HOOKS, Hooks, attention_dropout
from keras_lss.layers.relative_attention import RelativeAttention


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
        attention_dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.mlp_dim = mlp_dim
        self.dropout = dropout
        self.attention_dropout = attention_dropout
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
        hooks: Hooks = NO_HOOKS,
    ) -> Tensor:
        places = ops.one_hot(defined_at, ops.shape(tokens)[1], dtype=tokens.dtype)
        hidden = hooks("input", tokens + ops.matmul(ops.swapaxes(places, 1, 2), state))
        return ops.matmul(places, self.on_tokens(hidden, sharpness, seed, hooks))

    def on_tokens(
        self, hidden: Tensor, sharpness: Tensor, seed: Tensor | None, hooks: Hooks = NO_HOOKS
    ) -> Tensor:
        for index, (attention, mlp) in enumerate(zip(self.attentions, self.mlps, strict=True)):
            here = hooks.of_layer(index)
            inside = (
                here if seed is None else attention_dropout(self.attention_dropout, seed, index)
            )
            update = attention(rms_norm(hidden), sharpness=sharpness, hooks=inside)
            hidden = here(
                "after_attention", hidden + dropout(update, self.dropout, seed, 2 * index)
            )
            update = dropout(mlp(rms_norm(hidden)), self.dropout, seed, 2 * index + 1)
            hidden = here("after_mlp", hidden + update)
        return hidden

    def compute_output_shape(self, state_shape: Shape) -> Shape:
        return state_shape
