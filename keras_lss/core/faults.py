"""Mechanism 4, self-correction: the wrong values that are put into a state in training.

Each function gives [circuits, iterations, nodes]: what a node is overwritten with before that
iteration, or ABSENT.
"""

import numpy as np

from keras_lss.circuits.circuit import ABSENT, Ints
from keras_lss.circuits.skew import skewed_values
from keras_lss.recipe.settings import Examples


def anywhere(
    rng: np.random.Generator,
    examples: Examples,
    exponents: np.ndarray,
    modulus: int,
    shape: tuple[int, int, int],
) -> Ints:
    """A fault may land on any node, filled or not, and may empty it."""
    count, iterations, nodes = shape
    symbols = skewed_values(rng, exponents, modulus, iterations * nodes).reshape(shape)
    symbols[rng.random(shape) < 1 / (modulus + 1)] = modulus
    hit = (rng.random((count, 1, 1)) < examples.faulty) & (rng.random(shape) < examples.fault_rate)
    return np.where(hit, symbols, ABSENT)


def on_the_latest(
    rng: np.random.Generator, examples: Examples, modulus: int, latest: np.ndarray
) -> Ints:
    """The authors' released code: in some batches, some of the values just computed turn random."""
    hit = (rng.random() < examples.faulty) & (rng.random(latest.shape) < examples.fault_rate)
    return np.where(hit & latest, rng.integers(modulus, size=latest.shape, dtype=np.int32), ABSENT)
