"""Any Keras layer, named by its import path, in place of `RecurrentBlock`."""

import inspect
from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from keras_lss.blocks.equations import NameProjection
from keras_lss.blocks.nodes import NodeBlock
from keras_lss.circuits.circuit import MAX_OPERANDS
from keras_lss.core.layers import NO_HOOKS, Hooks
from keras_lss.errors import InputError, users_code
from keras_lss.runtime.backend import Tensor
from keras_lss.runtime.importing import construct


class UserBlock(NodeBlock):
    attention_layers = 0

    def make_layer(self, code_bits: int) -> keras.layers.Layer:
        settings = self.settings
        with users_code(f"model.block {settings.block}"):
            return _Adapter(settings.block, settings.block_options, settings.hidden_dim, code_bits)

    @property
    def activation_names(self) -> list[str]:
        return ["input", "output"]

    def refuse_if_closed(self) -> None:
        raise InputError(f"the heads and MLPs inside {self.settings.block} cannot be inspected")


class _Adapter(keras.layers.Layer):
    """Calls the layer on `hidden`, with whichever other arguments its `call` declares.

    Those on offer are `codes`, `operand_codes`, `sharpness` and `padding_mask`. A layer that
    does not take `codes` finds the names projected into `hidden`.
    """

    def __init__(
        self, path: str, options: Mapping[str, Any] | None, hidden_dim: int, code_bits: int
    ) -> None:
        super().__init__(name="block")
        self.layer = construct(path, options, keras.layers.Layer)
        self._declared = frozenset(inspect.signature(self.layer.call).parameters)
        if "codes" not in self._declared:
            self.names = NameProjection(hidden_dim, code_bits, name="names")
        # Trying it builds it.
        shapes = ((1, 2, hidden_dim), (1, 2, code_bits), (1, 2, MAX_OPERANDS, code_bits))
        shape = tuple(self.call(*(ops.ones(s, self.compute_dtype) for s in shapes)).shape)
        if shape != shapes[0]:
            raise InputError(f"must keep its input's shape, {shapes[0]}, and returns {shape}")
        self.built = True

    def call(
        self,
        hidden: Tensor,
        codes: Tensor,
        operand_codes: Tensor,
        sharpness: Tensor = 1.0,
        hooks: Hooks = NO_HOOKS,
    ) -> Tensor:
        if "codes" not in self._declared:
            hidden += self.names(codes, operand_codes)
        offered = {
            "codes": codes,
            "operand_codes": operand_codes,
            "sharpness": sharpness,
            "padding_mask": ops.any(codes != 0, axis=-1),
        }
        taken = {key: offered[key] for key in offered.keys() & self._declared}
        return hooks("output", self.layer(hidden, **taken))
