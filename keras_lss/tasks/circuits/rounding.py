"""Float64 vectors that carry a bound on their distance from the exact, real-valued result.

A bound holds for every float64 evaluation of the same formula, in any order of summation, and so
for batches of any shape. It is the error already there, times the operation's Lipschitz constant,
plus the operation's own rounding.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from keras_lss.tasks.circuits.network import NORM_EPSILON, Floats

FLOAT64_UNIT = 2.0**-53

_SILU_SLOPE = 1.1  # Its derivative lies between −0.1 and 1.0999.
_SILU_ROUNDINGS = 16  # Allows `exp` an error of several units in the last place.


def relative_error(roundings: int, unit: float) -> float:
    """Of a result that went through this many roundings: Higham's γ."""
    return roundings * unit / (1 - roundings * unit)


def _length(x: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(x, x))[:, None]


@dataclass(frozen=True)
class Bounded:
    """Every evaluation is within `error` of the exact vector, so within twice that of `value`."""

    value: np.ndarray  # [cases, width]
    error: np.ndarray  # [cases, 1]: a Euclidean distance.
    peak: float = 0.0  # No number on the way here is larger, partial sums included.

    @classmethod
    def exact(cls, value: np.ndarray) -> Self:
        return cls(value, np.zeros((len(value), 1)))

    @property
    def longest(self) -> np.ndarray:
        return _length(self.value) + 2 * self.error

    def _then(self, value: np.ndarray, carried: np.ndarray, roundings: int, peak: float) -> Self:
        length = _length(value) + 2 * carried
        error = carried + relative_error(roundings + 1, FLOAT64_UNIT) * length
        # The bound is itself rounded, and a product may underflow.
        return type(self)(value, error * (1 + 1e-9) + 1e-100, max(self.peak, peak, length.max()))

    def __add__(self, other: Self) -> Self:
        return self._then(self.value + other.value, self.error + other.error, 1, other.peak)

    def __mul__(self, other: Self) -> Self:
        ours, theirs = (np.abs(x.value).max(1, keepdims=True) + 2 * x.error for x in (self, other))
        carried = ours * other.error + theirs * self.error
        return self._then(self.value * other.value, carried, 1, other.peak)

    def __matmul__(self, kernel: np.ndarray) -> Self:
        # The fourth root of the sum of the singular values' fourth powers bounds the largest.
        gain = np.linalg.norm(kernel.T @ kernel) ** 0.5
        sums = np.linalg.norm(kernel) * self.longest  # At least the length of |x| @ |kernel|.
        carried = gain * self.error + relative_error(len(kernel), FLOAT64_UNIT) * sums
        return self._then(self.value @ kernel, carried, 0, sums.max())

    def rms_norm(self) -> Self:
        """Its slope is at most its factor, which is greatest for the shortest vector in reach."""
        width = self.value.shape[1]
        shortest = np.maximum(_length(self.value) * (1 - 1e-9) - 2 * self.error, 0)
        carried = self.error / np.sqrt(shortest**2 / width + NORM_EPSILON)
        squares = self.longest.max() ** 2
        return self._then(Floats.rms_norm(self.value), carried, width + 10, squares)

    def silu(self) -> Self:
        return self._then(Floats.silu(self.value), _SILU_SLOPE * self.error, _SILU_ROUNDINGS, 0)
