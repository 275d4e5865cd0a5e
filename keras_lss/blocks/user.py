"""Any Keras layer, named by its import path, in place of `RecurrentBlock`."""

import inspect
from typing import Any

import keras
from keras import ops

from keras_lss.blocks.equations import EquationBlock, NameProjection
from keras_lss.core.block import Block, Hooks, Training
from keras_lss.core.spec import ModelSpec
from keras_lss.runtime.backend import Tensor
from keras_lss.runtime.importing import construct
from keras_lss.tasks.circuits.models import UserBlockModel
from keras_lss.tasks.circuits.settings import CircuitTable


class UserLayerBlock(EquationBlock):
    """Calls the layer on `hidden`, with whichever other arguments its `call` declares.

    A layer that does not take `codes` finds the names projected into `hidden`.
    """

    has_sink = True
    attention_layers = 0
    refuse_if_closed = Block.refuse_if_closed

    def __init__(self, spec: ModelSpec[CircuitTable, UserBlockModel]) -> None:
        super().__init__(spec)
        self.layer = construct(
            spec.architecture.block, spec.architecture.block_options, keras.layers.Layer
        )
        self._declared = frozenset(inspect.signature(self.layer.call).parameters)
        if "codes" not in self._declared:
            self.names = NameProjection(spec.hidden_dim, self.name_code.code_bits, name="names")

    @property
    def activation_names(self) -> list[str]:
        return ["input", "output"]

    def iterate(
        self, prepared: Any, state: Tensor, training: Training | None, hooks: Hooks
    ) -> Tensor:
        embedding, codes, operand_codes = prepared
        hidden = ops.cast(hooks("input", state + embedding), self.compute_dtype)
        if "codes" not in self._declared:
            hidden += self.names(codes, operand_codes)
        offered = {
            "codes": codes,
            "operand_codes": operand_codes,
            "sharpness": training.sharpness if training else self.spec.architecture.sharpness,
            "padding_mask": ops.any(codes != 0, axis=-1),
        }
        taken = {key: offered[key] for key in offered.keys() & self._declared}
        return hooks("output", self.layer(hidden, **taken))
