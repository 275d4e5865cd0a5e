"""Mechanism 3, discrete anchoring:  state = Embed(argmax(logits)).

Whatever an iteration got nearly right becomes exactly right, so the thousandth iteration
starts from the same kind of state as the first. No gradient passes the argmax.
"""

import keras
from keras import ops

from keras_lss.backend import Tensor
from keras_lss.layers.anchors.anchor import Anchor
from keras_lss.layers.common import embed


@keras.saving.register_keras_serializable(package="keras_lss")
class DiscreteAnchor(Anchor):
    """logits [batch, nodes, modulus + 1] -> state [batch, nodes, hidden_dim]."""

    def call(self, logits: Tensor) -> Tensor:
        return embed(self.table, ops.argmax(logits, axis=-1))

    def next_state(self, hidden: Tensor, logits: Tensor, seed: Tensor | None) -> Tensor:
        return self(logits)
