"""The table of name codes: Reed–Muller RM(2,5), 65,536 words of 32 bits.

A name is a row number of this table. The code is linear, so name `a ^ b` has the
XOR of the words of `a` and `b`. The rows are ordered so that a circuit, whose equation i
takes name i, gets words as far apart as its size allows:

    first 32 names       16 bits apart (orthogonal as ±1 vectors)
    first 2,048 names    at least 12 bits apart (the extended BCH subcode)
    all 65,536           at least 8 bits apart

Saved models depend on this table. It must never change.
"""

from functools import cache

import numpy as np

from keras_lss.circuits.circuit import Ints

CODE_BITS = 32
NAME_BITS = 16
NAME_CAPACITY = 2**NAME_BITS


@cache
def generator_matrix() -> Ints:
    """[16, 32]: the word of a name is its bits times this matrix, mod 2."""
    sequence = [0, 0, 0, 0, 1]  # The m-sequence of x^5 + x^2 + 1.
    while len(sequence) < CODE_BITS - 1:
        sequence.append(sequence[-3] ^ sequence[-5])

    def shifts(stride: int) -> list[list[int]]:
        period = len(sequence)
        return [
            [sequence[stride * (time + shift) % period] for time in range(period)] + [0]
            for shift in range(5)
        ]

    return np.array([*shifts(1), *shifts(3), [1] * CODE_BITS, *shifts(5)], np.int32)


@cache
def _nearest_offsets() -> np.ndarray:
    """The 620 numbers that, XORed with a name, give one of its nearest neighbours."""
    bits = (np.arange(NAME_CAPACITY)[:, None] >> np.arange(NAME_BITS)) & 1
    weights = (bits @ generator_matrix() % 2).sum(axis=1)
    return np.flatnonzero(weights == weights[1:].min())


def random_names(rng: np.random.Generator, count: int, nodes: int, capacity: int) -> Ints:
    """[count, nodes]: distinct names for each circuit, drawn uniformly."""
    rows = [rng.choice(capacity, nodes, replace=False) for _ in range(count)]
    return np.array(rows, np.int32)


def similar_names(rng: np.random.Generator, count: int, nodes: int) -> Ints:
    """[count, nodes]: distinct names for each circuit, drawn to be easily confused.

    Among 32 uniform names few are near each other; among 4,096, each has about twenty
    nearest neighbours. These have about log2(nodes) each, so a small circuit can teach
    the attention that a large one needs.
    """
    names = rng.integers(NAME_CAPACITY, size=(count, 1))
    while names.shape[1] < nodes:  # Double each row with a copy, shifted by the least distance.
        shifted = names ^ rng.choice(_nearest_offsets(), (count, 1))
        while (clash := (shifted[:, :1] == names).any(axis=1)).any():
            shifted[clash] = names[clash] ^ rng.choice(_nearest_offsets(), (clash.sum(), 1))
        names = np.concatenate([names, shifted], axis=1)
    return rng.permuted(names, axis=1)[:, :nodes].astype(np.int32)
