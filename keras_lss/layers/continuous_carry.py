"""The state without mechanism 3: a linear function of the hidden vector, with no argmax.

    state = Embed(logits / 6) + gate ⊙ norm(hidden)

The first term writes a node's result where embedded values stand, so that what one-step
examples teach carries over to the model's own states. With `norm(hidden)` alone, the model
has to learn to read its operands twice. The gate starts at zero, and can open any channel.
"""

import keras
from keras import ops

from keras_lss.backend import Tensor
from keras_lss.layers.common import Shape, rms_norm

# About how far a sure answer's logit stands above the others, under label smoothing of 0.05.
_MARGIN = 6.0


@keras.saving.register_keras_serializable(package="keras_lss")
class ContinuousCarry(keras.layers.Layer):
    """hidden [batch, nodes, hidden_dim], its logits, and the values' embeddings -> state."""

    def build(self, hidden_shape: Shape) -> None:
        self.gate = self.add_weight(hidden_shape[-1:], "zeros", name="gate")

    def call(self, hidden: Tensor, logits: Tensor, table: Tensor) -> Tensor:
        shares = (logits - ops.mean(logits, -1, keepdims=True)) / _MARGIN + 1 / logits.shape[-1]
        return ops.matmul(shares, table) + self.gate * rms_norm(hidden)
