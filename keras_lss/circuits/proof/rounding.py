"""Float64 vectors that carry a bound on their distance from the exact, real-valued result.

Each bound holds for any order of summation. It is the error already there, times the
operation's Lipschitz constant, plus the operation's own rounding.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from keras_lss.core.layers import NORM_EPSILON, Operations
from keras_lss.errors import InputError

FLOAT32_UNIT, FLOAT64_UNIT = 2.0**-24, 2.0**-53

_SILU_SLOPE = 1.1  # Its derivative lies between −0.1 and 1.0999.
_SILU_ROUNDINGS = 16  # Allows `exp` an error of several units in the last place.


def relative_error(roundings: int, unit: float) -> float:
    """Of a result that went through this many roundings: Higham's γ."""
    return roundings * unit / (1 - roundings * unit)


def _length(x: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i->...", x, x))[..., None]


@dataclass(frozen=True)
class Bounded:
    value: np.ndarray  # [cases, width]
    error: np.ndarray  # [cases, 1]: at least the Euclidean distance to the exact vector.
    unit: float

    def then(self, value: np.ndarray, carried: np.ndarray, roundings: int) -> "Bounded":
        error = carried + relative_error(roundings + 1, self.unit) * _length(value)
        # The bound is itself rounded, and a product may underflow.
        return Bounded(value, error * (1 + 1e-9) + 1e-100, self.unit)

    def __add__(self, other: "Bounded") -> "Bounded":
        return self.then(self.value + other.value, self.error + other.error, 1)

    def __mul__(self, other: "Bounded") -> "Bounded":
        ours, theirs = (np.abs(x.value).max(axis=-1, keepdims=True) for x in (self, other))
        carried = ours * other.error + theirs * self.error + self.error * other.error
        return self.then(self.value * other.value, carried, 1)


class BoundedOperations(Operations):
    """With float32's `unit`, the bounds are those that float32 would need."""

    def __init__(self, unit: float = FLOAT64_UNIT) -> None:
        self.unit = unit
        self._kernels: dict[int, tuple[np.ndarray, float]] = {}

    def embed(self, table: keras.Variable, rows: Any) -> Bounded:
        value = np.pad(table.numpy().astype(np.float64), [(0, 1), (0, 0)])[rows]  # Row −1 is zeros.
        return Bounded(value, np.zeros((len(value), 1)), self.unit)

    def linear(self, layer: keras.layers.Dense, x: Bounded) -> Bounded:
        if id(layer) not in self._kernels:
            kernel = np.asarray(layer.kernel).astype(np.float64)
            # The fourth root of the sum of the singular values' fourth powers bounds the largest.
            self._kernels[id(layer)] = kernel, float(np.linalg.norm(kernel.T @ kernel)) ** 0.5
        kernel, gain = self._kernels[id(layer)]
        rounding = (
            relative_error(len(kernel), self.unit) * np.linalg.norm(kernel) * _length(x.value)
        )
        return x.then(x.value @ kernel, gain * x.error + rounding, 0)

    def concatenate(self, parts: Sequence[Bounded]) -> Bounded:
        value = np.concatenate([part.value for part in parts], axis=-1)
        return parts[0].then(value, np.sum([part.error for part in parts], axis=0), 0)

    def shape(self, x: Bounded) -> tuple[Any, ...]:
        return x.value.shape

    def reshape(self, x: Bounded, shape: tuple[Any, ...]) -> Bounded:
        return Bounded(x.value.reshape(shape), x.error.reshape(*shape[:-1], 1), self.unit)

    def rms_norm(self, x: Bounded) -> Bounded:
        """Its slope is at most its factor, which is greatest for the shortest vector in reach."""
        width, length = x.value.shape[-1], _length(x.value)
        shortest = np.maximum(length * (1 - 1e-9) - x.error, 0)
        slope, factor = (1 / np.sqrt(n**2 / width + NORM_EPSILON) for n in (shortest, length))
        return x.then(x.value * factor, slope * x.error, width + 10)

    def silu(self, x: Bounded) -> Bounded:
        with np.errstate(over="ignore"):
            value = x.value / (1 + np.exp(-x.value))
        return x.then(value, _SILU_SLOPE * x.error, _SILU_ROUNDINGS)

    def run(self, layer: keras.layers.Layer, *inputs: Any) -> Bounded:
        if not hasattr(layer, "formula"):
            raise InputError(f"the proof cannot follow the layer {type(layer).__name__}")
        return layer.formula(self, *inputs)
