"""The provable block. One iteration of a node is a function of a few symbols:

    h = Embed(equation) + Mix([Value(state of the node found for each operand)])
    h = h + MLP(norm(h)), several times

Its own value is no input, and nor is anything about the other nodes.
"""

from collections.abc import Sequence
from typing import Any

import keras

from keras_lss.layers.common import linear
from keras_lss.layers.hooks import NO_HOOKS, Hooks
from keras_lss.layers.name_lookup import NameLookup
from keras_lss.layers.operations import TENSORS, Operations
from keras_lss.layers.swiglu import SwiGLU, through_mlps


class LookupLayers(keras.layers.Layer):
    def __init__(
        self,
        hidden_dim: int,
        code_bits: int,
        slots: int,
        value_dim: int,
        num_mlps: int,
        mlp_dim: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.lookup = NameLookup(code_bits, name="lookup", dtype="float32")
        self.value = linear(hidden_dim, value_dim, "value", gain=2.0, dtype="float32")
        self.mix = linear(slots * value_dim, hidden_dim, "mix")
        self.mlps = [SwiGLU(mlp_dim, name=f"mlp_{index}") for index in range(num_mlps)]
        for mlp in self.mlps:
            mlp.build((None, hidden_dim))
        self.built = True

    def combine(
        self,
        embedding: Any,
        found: Sequence[Any],
        hooks: Hooks = NO_HOOKS,
        op: Operations = TENSORS,
    ) -> Any:
        """`found` holds what each operand slot fetched, [..., value_dim]; zeros if it is absent."""
        hidden = hooks("input", embedding) + op.linear(self.mix, op.concatenate(found))
        return through_mlps(self.mlps, hooks("after_attention_0", hidden), hooks, op)
