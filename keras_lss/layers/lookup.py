"""The provable block. Its attention sees names alone, so it runs once for a circuit, and one
iteration of a node is a function of a few symbols:

    h = Embed(equation) + Mix([Value(state of the node found for each operand)])
    h = h + MLP(norm(h)), several times

Its own value is no input, and nor is anything about the other nodes. These layers train, trace and
export it. Solving computes the same two formulas in float64.
"""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_lss.layers.basics import (
    NO_HOOKS,
    Hooks,
    Shape,
    SwiGLU,
    in_chunks,
    linear,
    mlp_names,
    serializable,
    through_mlps,
)
from keras_lss.layers.equations import CircuitEmbedding
from keras_lss.runtime.backend import Tensor
from keras_lss.tasks.base import ABSENT

# Scores are multiplied by this over the code's length, which keeps W's entries near 1.
_SCALE = 4


class NameLookup(keras.layers.Layer):
    """Attention that sees names alone:  score(asked, node) = code(asked) · W · code(node).

    W starts random, and is learned. Training takes a softmax over the nodes. Solving takes the
    node of the highest score, so no weight leaks to the others, however many they are.
    `asked` is [..., queries, bits] and `codes` [..., nodes, bits]; zeros are padding.
    """

    def __init__(self, code_bits: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.query = linear(code_bits, code_bits, "query", dtype=self.dtype_policy)
        self.scale = _SCALE / code_bits
        self.built = True

    def call(self, asked: Tensor, codes: Tensor) -> Tensor:
        """The scores, [..., queries, nodes]."""
        scores = ops.matmul(self.query(asked), ops.swapaxes(codes, -1, -2))
        return ops.where(codes[..., None, :, 0] == 0, float("-inf"), scores)

    def weights_over(self, asked: Tensor, codes: Tensor, sharpness: Tensor) -> Tensor:
        return ops.softmax(self(asked * self.scale * sharpness, codes))

    def find(self, asked: Tensor, codes: Tensor) -> Tensor:
        """For each query, the first node of the highest score, [..., queries, 1]."""
        scores = self(asked, codes)
        best, nodes = ops.max(scores, axis=-1, keepdims=True), ops.shape(codes)[-2]
        # Two plain reductions are several times faster on a CPU than XLA's argmax.
        places = ops.cast(ops.arange(nodes), "float32")
        first = ops.min(ops.where(scores >= best, places, places[-1]), axis=-1, keepdims=True)
        return ops.cast(first, "int32")


@serializable
class LookupEmbedding(CircuitEmbedding):
    """It also offers the `attention` of each of a node's `slots` for operands.

    That is the node found, [batch, slots, nodes, 1], or in training weights over the nodes.
    """

    def __init__(self, slots: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.slots = slots

    def build(self, inputs_shape: object = None) -> None:
        self.name_code.build((None, None))
        self.node_embedding.build((None, None))
        self.lookup = NameLookup(self.name_code.code_bits, name="lookup", dtype="float32")

    def call(
        self, inputs: Mapping[str, Tensor], sharpness: Tensor = 1.0, training: bool = False
    ) -> dict[str, Tensor]:
        found = super().call(inputs)
        asked = ops.cast(ops.swapaxes(found["operand_codes"][:, :, : self.slots], 1, 2), "float32")
        codes, used = ops.cast(found["codes"][:, None], "float32"), asked[..., :1] != 0
        if training:
            sharpness = ops.reshape(ops.cast(sharpness, "float32"), (-1, 1, 1, 1))
            attention = ops.where(used, self.lookup.weights_over(asked, codes, sharpness), 0.0)
        else:
            nodes = in_chunks(lambda chunk: self.lookup.find(chunk, codes), asked)
            attention = ops.where(used, nodes, ABSENT)
        return {"embedded": found["embedded"], "attention": attention, "mask": found["mask"]}

    def factor_tables(self) -> list[list[np.ndarray]]:
        """A head reads the state alone."""
        return [[], [], []]


@serializable
class LookupBlock(keras.layers.Layer):
    """Each operand slot counts as a head. They share their weights."""

    handles_padding = True
    attention_layers = 1

    def __init__(
        self,
        slots: int,
        value_dim: int = 24,
        num_mlps: int = 4,
        mlp_dim: int = 192,
        **kwargs: object,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.slots, self.value_dim, self.sizes = slots, value_dim, (mlp_dim,) * num_mlps

    def build(self, state_shape: Shape) -> None:
        width = state_shape[-1]
        self.value = linear(width, self.value_dim, "value", gain=2.0, dtype="float32")
        self.mix = linear(self.slots * self.value_dim, width, "mix")
        self.mlps = [SwiGLU(size, name=f"mlp_{index}") for index, size in enumerate(self.sizes)]
        for mlp in self.mlps:
            mlp.build(state_shape)

    def call(
        self, state: Tensor, embedded: Tensor, attention: Tensor, hooks: Hooks = NO_HOOKS
    ) -> Tensor:
        values = self.value(state)[:, None]
        if keras.backend.is_float_dtype(attention.dtype):
            found = ops.matmul(attention, values)
        elif "attention_0" in hooks:
            weights = ops.one_hot(attention[..., 0], ops.shape(state)[1], dtype="float32")
            found = ops.matmul(hooks("attention_0", weights), values)
        else:
            batch, _, nodes, _ = ops.shape(attention)
            places = attention[..., 0] + nodes * ops.arange(batch, dtype="int32")[:, None, None]
            found = ops.take(ops.reshape(values, (-1, values.shape[-1])), ops.maximum(places, 0), 0)
            found = ops.where(attention == ABSENT, 0.0, found)
        slots = ops.unstack(hooks("heads_0", found), self.slots, axis=1)
        hidden = hooks("input", ops.cast(embedded, self.compute_dtype))
        hidden += self.mix(ops.concatenate(slots, axis=-1))
        return through_mlps(self.mlps, hooks("after_attention_0", hidden), hooks)

    @property
    def activation_names(self) -> list[str]:
        return ["input", "attention_0", "heads_0", "after_attention_0", *mlp_names(self.mlps)]

    def head_maps(self) -> list[np.ndarray]:
        outputs = np.split(self.mix.kernel.numpy(), self.slots)
        return [self.value.kernel.numpy() @ output for output in outputs]
