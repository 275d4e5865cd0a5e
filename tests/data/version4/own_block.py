"""A user's `parts.Block`, as 90b42e2 documented it. The stored model `own_block` names it."""

import keras
from keras import ops

from keras_lss import parts


class Shift(parts.Block):
    def __init__(self, spec, units=8):
        super().__init__(spec)
        self.table = self.add_weight((spec.input_symbols, spec.hidden_dim), name="input_embedding")
        self.up = keras.layers.Dense(units, activation="relu")
        self.down = keras.layers.Dense(spec.hidden_dim)

    def prepare(self, inputs, training):
        return ops.take(self.table, ops.maximum(inputs["x"], 0), axis=0)

    def iterate(self, prepared, state, training, hooks):
        before = ops.pad(state, [(0, 0), (1, 0), (0, 0)])[:, :-1]
        return self.down(hooks("neurons", self.up(ops.concatenate([prepared, before], axis=-1))))

    @property
    def activation_names(self):
        return ["neurons"]
