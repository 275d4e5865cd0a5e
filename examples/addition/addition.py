"""A task of your own: add two binary numbers, which are written with the lowest bit first."""

from typing import Any

import numpy as np

from keras_lss import parts


class Addition(parts.Task):
    input_symbols = 4  # A bit of each number, as a + 2b.
    symbols = 2  # A bit of the sum.
    positions = "sequence"

    def draw(self, rng: np.random.Generator, size: int, count: int) -> tuple[Any, Any]:
        a, b = rng.integers(2, size=(2, count, size))
        # In some sums the bits mostly differ, so that a carry has far to go.
        b = np.where(rng.random((count, size)) < rng.random((count, 1)), 1 - a, b)
        total, carry = np.zeros_like(a), 0
        for place in range(size):
            carry, total[:, place] = divmod(a[:, place] + b[:, place] + carry, 2)
        return a + 2 * b, total
