"""The provable block. Its attention sees names alone, so it runs once for a circuit, and one
iteration of a node is a function of a few symbols:

    h = Embed(equation) + Mix([Value(state of the node found for each operand)])
    h = h + MLP(norm(h)), several times

Its own value is no input, and nor is anything about the other nodes. These layers train, trace and
export it. Solving computes the same two formulas in float64, in `circuits/network.py`.
"""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_lss.blocks.equations import EquationBlock
from keras_lss.core.block import Hooks, Inputs, Training
from keras_lss.core.layers import SwiGLU, in_chunks, linear, through_mlps
from keras_lss.core.spec import ModelSpec
from keras_lss.core.task import ABSENT, Ending
from keras_lss.runtime.backend import Tensor
from keras_lss.tasks.circuits.incremental import solve_incrementally
from keras_lss.tasks.circuits.models import LookupModel
from keras_lss.tasks.circuits.settings import CircuitTable

# Scores are multiplied by this over the code's length, which keeps W's entries near 1.
_SCALE = 4


class NameLookup(keras.layers.Layer):
    """Attention that sees names alone:  score(asked, node) = code(asked) · W · code(node).

    W starts random, and is learned. Training takes a softmax over the nodes. Solving takes the
    node of the highest score, so no weight leaks to the others, however many they are.
    `asked` is [..., queries, bits] and `codes` [..., nodes, bits]; zeros are padding.
    """

    def __init__(self, code_bits: int, **kwargs: Any) -> None:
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


class LookupBlock(EquationBlock):
    """Each operand slot counts as a head. They share their weights."""

    def __init__(self, spec: ModelSpec[CircuitTable, LookupModel]) -> None:
        super().__init__(spec)
        sizes, self.slots = spec.architecture, spec.task_table.max_operands
        self.lookup = NameLookup(self.name_code.code_bits, name="lookup", dtype="float32")
        self.value = linear(spec.hidden_dim, sizes.value_dim, "value", gain=2.0, dtype="float32")
        self.mix = linear(self.slots * sizes.value_dim, spec.hidden_dim, "mix")
        self.mlps = [SwiGLU(sizes.mlp_dim, name=f"mlp_{index}") for index in range(sizes.num_mlps)]
        for mlp in self.mlps:
            mlp.build((None, spec.hidden_dim))

    def prepare(self, inputs: Inputs, training: Training | None) -> Any:
        """With the node that each slot found [batch, slots, nodes, 1]; in training, weights."""
        embedding, codes, operand_codes = super().prepare(inputs, training)
        asked = ops.swapaxes(operand_codes[:, :, : self.slots], 1, 2)
        asked, codes = ops.cast(asked, "float32"), ops.cast(codes[:, None], "float32")
        lookup, used = self.lookup, asked[..., :1] != 0
        if training:
            weights = lookup.weights_over(asked, codes, training.sharpness[:, None, None, None])
            return embedding, ops.where(used, weights, 0.0)
        found = in_chunks(lambda chunk: lookup.find(chunk, codes), asked)
        return embedding, ops.where(used, found, ABSENT)

    def iterate(
        self, prepared: Any, state: Tensor, training: Training | None, hooks: Hooks
    ) -> Tensor:
        embedding, attention = prepared
        values = self.value(state)[:, None]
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
        slots = ops.unstack(hooks("heads_0", found), self.slots, axis=1)
        hidden = hooks("input", ops.cast(embedding, self.compute_dtype))
        hidden += self.mix(ops.concatenate(slots, axis=-1))
        return through_mlps(self.mlps, hooks("after_attention_0", hidden), hooks)

    def solve_finite(self, model: Any, examples: list[Any], caps: list[int]) -> list[Ending] | None:
        return solve_incrementally(model, examples, caps) if model.is_as_built else None

    def head_maps(self) -> list[np.ndarray]:
        outputs = np.split(self.mix.kernel.numpy(), self.slots)
        return [self.value.kernel.numpy() @ output for output in outputs]

    def factor_tables(self) -> list[list[np.ndarray]]:
        """A head reads the state alone."""
        return [[], [], []]
