"""The few operations that a provable step is written in.

The model runs them on tensors. The proof runs the very same step on numbers that carry a bound
on their rounding error, so what is proved cannot drift from what solves.
"""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_lss.layers import common


class Operations:
    """Sums and elementwise products are written `+` and `*`."""

    def embed(self, table: keras.Variable, rows: Any) -> Any:
        """Row −1 is zeros."""
        return common.embed(table, rows)

    def linear(self, layer: keras.layers.Dense, x: Any) -> Any:
        return layer(x)

    def concatenate(self, parts: Sequence[Any]) -> Any:
        return ops.concatenate(list(parts), axis=-1)

    def shape(self, x: Any) -> tuple[Any, ...]:
        return ops.shape(x)

    def reshape(self, x: Any, shape: tuple[Any, ...]) -> Any:
        """The last axis must stay as it is."""
        return ops.reshape(x, shape)

    def rms_norm(self, x: Any) -> Any:
        return common.rms_norm(x)

    def silu(self, x: Any) -> Any:
        return ops.silu(x)

    def run(self, layer: keras.layers.Layer, *inputs: Any) -> Any:
        """Call a layer whose `call` is its `formula`."""
        return layer(*inputs)


TENSORS = Operations()
