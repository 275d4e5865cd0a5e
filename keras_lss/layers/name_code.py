"""Names as fixed ±1 codewords. Nothing is learned, so an unseen name is like any other."""

import keras
import numpy as np
from keras import ops

from keras_lss.backend import Tensor
from keras_lss.circuits.circuit import ABSENT
from keras_lss.circuits.names import CODE_BITS, NAME_BITS, generator_matrix
from keras_lss.layers.common import Shape


@keras.saving.register_keras_serializable(package="keras_lss")
class NameCode(keras.layers.Layer):
    """Integer names [...] -> codewords [..., 32]. The absent name, −1, becomes zeros."""

    def call(self, names: Tensor) -> Tensor:
        names = ops.cast(names, "int32")[..., None]
        bits = ops.bitwise_and(ops.right_shift(names, np.arange(NAME_BITS, dtype="int32")), 1)
        sums = ops.matmul(ops.cast(bits, "float32"), generator_matrix().astype("float32"))
        signs = 1 - 2 * ops.bitwise_and(ops.cast(sums, "int32"), 1)
        return ops.cast(ops.where(names == ABSENT, 0, signs), self.compute_dtype)

    def compute_output_shape(self, names_shape: Shape) -> Shape:
        return (*names_shape, CODE_BITS)
