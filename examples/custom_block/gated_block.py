"""A block from outside the package: ours, with a learned gate on what it adds."""

from typing import Any

import keras

from keras_lss.layers import RecurrentBlock


class GatedBlock(keras.layers.Layer):
    """`call` takes `hidden`, and by name whichever other inputs it wants."""

    def __init__(self, num_mlps: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.inner = RecurrentBlock(value_dim=12, num_mlps=num_mlps, mlp_dim=48)

    def build(self, hidden_shape: tuple[int, ...]) -> None:
        self.gate = self.add_weight(hidden_shape[-1:], "ones", name="gate")

    def call(self, hidden: Any, codes: Any, operand_codes: Any, sharpness: Any) -> Any:
        update = self.inner(hidden, codes, operand_codes, sharpness=sharpness) - hidden
        return hidden + self.gate * update
