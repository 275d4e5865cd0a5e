"""Two tasks of your own, whose answers have another shape than their inputs."""

from typing import Any

import numpy as np

from keras_lss import parts


class Remainder(parts.Task):
    """One label: a binary number mod 3. Its lowest bit comes first."""

    input_symbols, symbols = 2, 3

    def answer_length(self, length: Any) -> Any:
        return 1

    def draw(self, rng: np.random.Generator, size: int, count: int) -> tuple[Any, Any]:
        bits = rng.integers(2, size=(count, size))
        return bits, bits @ (1 + np.arange(size) % 2) % 3


class Stutter(parts.Task):
    """A longer answer: every bit, twice."""

    input_symbols, symbols = 2, 2

    def answer_length(self, length: Any) -> Any:
        return 2 * length

    def draw(self, rng: np.random.Generator, size: int, count: int) -> tuple[Any, Any]:
        bits = rng.integers(2, size=(count, size))
        return bits, bits.repeat(2, axis=1)
