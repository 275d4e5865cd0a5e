"""The curriculum on values.

Under uniform values, no two of a node's three operands say anything about its result, and
learning stalls. A skewed circuit is a small table that can be learned first.
"""

import numpy as np

from keras_lss.circuits.circuit import Ints


def skewed_values(rng: np.random.Generator, exponents: np.ndarray, modulus: int, size: int) -> Ints:
    """`size` values for each circuit, with p(v) ∝ (v + 1)^−exponent."""
    cumulative = np.cumsum(np.arange(1.0, modulus + 1) ** -exponents[:, None], axis=1)
    draws = rng.random((len(exponents), size)) * cumulative[:, -1:]
    return (draws[..., None] > cumulative[:, None]).sum(axis=-1, dtype=np.int32)
