"""Names as fixed ±1 codewords. Nothing is learned, so an unseen name is like any other."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_lss.backend import Tensor
from keras_lss.circuits.circuit import ABSENT
from keras_lss.encodings.names import SHORT_CAPACITY, code_bits, generator_matrix
from keras_lss.layers.common import Shape
from keras_lss.layers.ranges import nan_outside


@keras.saving.register_keras_serializable(package="keras_lss")
class NameCode(keras.layers.Layer):
    """Integer names [...] -> codewords [..., code_bits]. The absent name, −1, becomes zeros.

    Words have 32 bits, or 64 for a `capacity` over 65,536 names.
    """

    def __init__(self, *, capacity: int = SHORT_CAPACITY, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.capacity = capacity
        self.code_bits = code_bits(capacity)

    def build(self, names_shape: Shape) -> None:
        """No weights. `summary()` hands this argument to `compute_output_shape` by its name."""

    def call(self, names: Tensor) -> Tensor:
        matrix = generator_matrix(self.capacity).astype("float32")
        names = ops.cast(names, "int32")[..., None]
        bits = ops.bitwise_and(ops.right_shift(names, np.arange(len(matrix), dtype="int32")), 1)
        sums = ops.matmul(ops.cast(bits, "float32"), matrix)
        signs = 1 - 2 * ops.bitwise_and(ops.cast(sums, "int32"), 1)
        bad = nan_outside(names, ABSENT, 2 ** len(matrix) - 1, "a name", self.compute_dtype)
        return ops.cast(ops.where(names == ABSENT, 0, signs), self.compute_dtype) + bad

    def compute_output_shape(self, names_shape: Shape) -> Shape:
        return (*names_shape, self.code_bits)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"capacity": self.capacity}
