"""Any Keras layer, named by its import path, in place of `RecurrentBlock`."""

import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from keras_lss.backend import Tensor
from keras_lss.circuits.circuit import MAX_OPERANDS
from keras_lss.circuits.names import CODE_BITS
from keras_lss.errors import InputError, located
from keras_lss.layers.name_projection import NameProjection


class UserBlock(keras.layers.Layer):
    """Calls the layer on `hidden`, with whichever other arguments its `call` declares.

    Those on offer are `codes`, `operand_codes`, `sharpness` and `padding_mask`. A layer that
    does not take `codes` finds the names projected into `hidden`.
    """

    def __init__(
        self, path: str, options: Mapping[str, Any], hidden_dim: int, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        with located(f"model.block {path}"):
            self.layer = _construct(path, options)
            self._declared = frozenset(inspect.signature(self.layer.call).parameters)
            if "codes" not in self._declared:
                self.names = NameProjection(hidden_dim, name="names")
            self._build_by_trying(hidden_dim)
        self.built = True

    def call(
        self, hidden: Tensor, codes: Tensor, operand_codes: Tensor, sharpness: Tensor = 1.0
    ) -> Tensor:
        if "codes" not in self._declared:
            hidden += self.names(codes, operand_codes)
        offered = {
            "codes": codes,
            "operand_codes": operand_codes,
            "sharpness": sharpness,
            "padding_mask": ops.any(codes != 0, axis=-1),
        }
        return self.layer(hidden, **{key: offered[key] for key in offered.keys() & self._declared})

    def _build_by_trying(self, hidden_dim: int) -> None:
        shapes = ((1, 2, hidden_dim), (1, 2, CODE_BITS), (1, 2, MAX_OPERANDS, CODE_BITS))
        try:
            shape = tuple(self.call(*(ops.ones(s, self.compute_dtype) for s in shapes)).shape)
        except Exception as error:  # It is the user's code, and may raise anything.
            raise InputError(f"fails when called: {_summary(error)}") from None
        if shape != shapes[0]:
            raise InputError(f"must keep its input's shape, {shapes[0]}, and returns {shape}")


def _construct(path: str, options: Mapping[str, Any]) -> keras.layers.Layer:
    try:
        found = pkgutil.resolve_name(path)
    except Exception as error:
        raise InputError(
            f"cannot be imported ({_summary(error)}); is it installed, or on PYTHONPATH?"
        ) from None
    if not (isinstance(found, type) and issubclass(found, keras.layers.Layer)):
        raise InputError("is not a Keras layer class")
    try:
        return found(**options)
    except Exception as error:
        raise InputError(f"does not take these block_options: {_summary(error)}") from None


def _summary(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split()):.300}"
