"""The paper's recurrent Transformer, for any sequence or small grid.

It starts from h = state + Embed(x), and each layer is

    h = h + Attention(norm(h));  h = h + MLP(norm(h))

Every position may attend to every other. Positions are relative, as in DeBERTa:

    score(i, j) = (q_i · k_j  +  q_i · K r_d  +  k_j · Q r_d) / √(3 head_dim)  +  bias_d

where d is j − i along each axis, cut off at ± `window`. Unlike the paper's, it is not causal.
"""

from typing import Any

import keras
from keras import ops

from keras_lss.blocks.local import CellBlock
from keras_lss.core.block import Hooks, Inputs, Training
from keras_lss.core.layers import (
    SwiGLU,
    embedding_table,
    join_heads,
    linear,
    normal,
    rms_norm,
    softmax,
    split_heads,
)
from keras_lss.core.spec import ModelSpec
from keras_lss.recipe.blocks import TransformerModel
from keras_lss.runtime.backend import Tensor


class TransformerBlock(CellBlock):
    def __init__(self, spec: ModelSpec[Any, TransformerModel]) -> None:
        super().__init__(spec, spec.hidden_dim)
        sizes, layers = spec.architecture, range(spec.architecture.num_layers)
        self.window, self.attention_layers = sizes.window, sizes.num_layers
        offsets = len(spec.axes) * (2 * sizes.window + 1)
        self.attentions = [TwoWayAttention(sizes, offsets, f"attention_{i}") for i in layers]
        self.mlps = [SwiGLU(sizes.mlp_dim, name=f"mlp_{index}") for index in layers]
        for mlp in self.mlps:
            mlp.build((None, None, spec.hidden_dim))

    def prepare(self, inputs: Inputs, training: Training | None) -> Any:
        """With the offset between each two positions, one-hot along each axis."""
        ones, offsets = ops.ones_like(inputs["x"][0]), []
        for axis in range(len(ones.shape)):
            place = ops.reshape(ops.cumsum(ones, axis), (-1,))
            offset = ops.clip(place - place[:, None], -self.window, self.window) + self.window
            offsets.append(ops.one_hot(offset, 2 * self.window + 1, dtype=self.compute_dtype))
        return *super().prepare(inputs, training), ops.concatenate(offsets, axis=-1)

    def iterate(
        self, prepared: Any, state: Tensor, training: Training | None, hooks: Hooks
    ) -> Tensor:
        (_, present, offsets), rows = prepared, ops.shape(state)[0]
        hidden = ops.reshape(self.recalled(prepared, state), (rows, -1, state.shape[-1]))
        hidden = hooks("input", ops.cast(hidden, self.compute_dtype))
        present = ops.reshape(present, (rows, 1, 1, -1))
        for index, (attention, mlp) in enumerate(zip(self.attentions, self.mlps, strict=True)):
            here = hooks.of_layer(index)
            hidden += attention.attend(rms_norm(hidden), offsets, present, here)
            neurons = here("neurons", mlp.neurons(rms_norm(here("after_attention", hidden))))
            hidden = here("after_mlp", hidden + mlp.down(neurons))
        return ops.reshape(hidden, ops.shape(state))

    @property
    def activation_names(self) -> list[str]:
        stems = ("scores", "attention", "heads", "after_attention", "neurons", "after_mlp")
        return ["input", *(f"{stem}_{n}" for n in range(self.attention_layers) for stem in stems)]


class TwoWayAttention(keras.layers.Layer):
    """The biases start at random, so some heads look at a neighbour from the first step."""

    def __init__(self, sizes: TransformerModel, offsets: int, name: str) -> None:
        super().__init__(name=name)
        width, self.num_heads = sizes.hidden_dim, sizes.num_heads
        self.offsets = embedding_table(self, "offset", offsets, width)
        self.biases = self.add_weight((self.num_heads, 1, offsets), normal(2.0), name="offset_bias")
        self.query = linear(width, width, "query")
        self.key = linear(width, width, "key")
        self.value = linear(width, width, "value")
        self.mix = linear(width, width, "mix", gain=0.5)
        self.built = True

    def attend(self, hidden: Tensor, offsets: Tensor, present: Tensor, hooks: Hooks) -> Tensor:
        query, key, offset_query, offset_key = (
            split_heads(project(x), self.num_heads)
            for x in (hidden, ops.convert_to_tensor(self.offsets)[None])
            for project in (self.query, self.key)
        )
        scale = (3 * query.shape[-1]) ** -0.5
        by_query = ops.einsum("bhik,hdk->bhid", query * scale, offset_key[0])
        by_key = ops.einsum("bhjk,hdk->bhjd", key * scale, offset_query[0])
        by_query += ops.cast(self.biases, by_query.dtype)
        scores = (
            ops.matmul(query * scale, ops.swapaxes(key, 2, 3))
            + ops.einsum("bhid,ijd->bhij", by_query, offsets)
            + ops.einsum("bhjd,ijd->bhij", by_key, offsets)
        )
        weights = hooks("attention", softmax(hooks("scores", scores), present))
        found = ops.matmul(weights, split_heads(self.value(hidden), self.num_heads))
        return self.mix(join_heads(hooks("heads", found)))
