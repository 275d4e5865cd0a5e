"""The tables of name codes. A name is a row number, and its code that row's ±1 word.

Both tables are Reed–Muller codes. They are linear, so name `a ^ b` has the XOR of the words
of `a` and `b`. The rows are ordered so that a circuit, whose equation i takes name i, gets
words as far apart as its size allows:

    RM(2,5), 32 bits                        RM(2,6), 64 bits
    first 32 names      16 bits apart       first 64 names      32 bits apart
    first 2,048         at least 12         first 65,536        at least 24
    all 65,536          at least 8          all 4,194,304       at least 16

Saved models depend on these tables. They must never change.
"""

from functools import cache

import numpy as np

from keras_lss.tasks.circuits.circuit import Ints

SHORT_CAPACITY = 2**16

_NEIGHBOURS = 256  # At least. In the short code, 620 names tie for nearest.


def generator_matrix(capacity: int = SHORT_CAPACITY) -> Ints:
    """[name bits, code bits] of the shorter code with that many names.

    The word of a name is its bits times this matrix, mod 2.
    """
    return _short_code() if capacity <= SHORT_CAPACITY else _long_code()


def code_bits(capacity: int) -> int:
    return generator_matrix(capacity).shape[1]


@cache
def _short_code() -> Ints:
    sequence = _m_sequence(5, tap=3)  # x^5 + x^2 + 1
    first, third, fifth = (_shifts(sequence, stride, 5) for stride in (1, 3, 5))
    return np.array([*first, *third, [1] * 32, *fifth], np.int32)


@cache
def _long_code() -> Ints:
    sequence = _m_sequence(6, tap=5)  # x^6 + x + 1
    sequence = sequence[1:] + sequence[:1]  # In the first phase, every ninth term is 0.
    first, third, fifth = (_shifts(sequence, stride, 6) for stride in (1, 3, 5))
    return np.array([*first, *fifth, *_shifts(sequence, 9, 3), [1] * 64, *third], np.int32)


def _m_sequence(degree: int, tap: int) -> list[int]:
    sequence = [0] * (degree - 1) + [1]
    while len(sequence) < 2**degree - 1:
        sequence.append(sequence[-tap] ^ sequence[-degree])
    return sequence


def _shifts(sequence: list[int], stride: int, count: int) -> list[list[int]]:
    period = len(sequence)
    return [
        [sequence[stride * (time + shift) % period] for time in range(period)] + [0]
        for shift in range(count)
    ]


def packed(bits: np.ndarray) -> np.ndarray:
    """One unsigned integer for each row of 32 or 64 bits."""
    return np.packbits(bits, axis=1).view(f"u{bits.shape[1] // 8}")[:, 0]


def code_words(capacity: int, count: int) -> np.ndarray:
    """The packed words of the first `count` names, and on up to the next power of two.

    Those names are a linear code, so its least weight is its least distance.
    """
    rows = packed(generator_matrix(capacity)[: (count - 1).bit_length()])
    words = np.zeros(1, rows.dtype)
    for row in rows:
        words = np.concatenate([words, words ^ row])
    return words


@cache
def _nearest_offsets(capacity: int) -> np.ndarray:
    """The numbers that, XORed with a name, give one of its nearest neighbours."""
    weights = np.bitwise_count(code_words(capacity, capacity))
    return np.flatnonzero((weights > 0) & (weights <= np.sort(weights)[_NEIGHBOURS]))


def random_names(rng: np.random.Generator, count: int, nodes: int, capacity: int) -> Ints:
    """[count, nodes]: distinct names for each circuit, drawn uniformly."""
    rows = [rng.choice(capacity, nodes, replace=False) for _ in range(count)]
    return np.array(rows, np.int32)


def similar_names(rng: np.random.Generator, count: int, nodes: int, capacity: int) -> Ints:
    """[count, nodes]: distinct names for each circuit, drawn to be easily confused.

    Among 32 uniform names few are near each other; among 4,096, each has about twenty
    nearest neighbours. These have about log2(nodes) each, so a small circuit can teach
    the attention that a large one needs. `capacity` is a power of two, from 65,536.
    """
    offsets = _nearest_offsets(capacity)
    names = rng.integers(capacity, size=(count, 1))
    while names.shape[1] < nodes:  # Double each row with a copy, shifted by the least distance.
        shifted = names ^ rng.choice(offsets, (count, 1))
        while (clash := (shifted[:, :1] == names).any(axis=1)).any():
            shifted[clash] = names[clash] ^ rng.choice(offsets, (clash.sum(), 1))
        names = np.concatenate([names, shifted], axis=1)
    return rng.permuted(names, axis=1)[:, :nodes].astype(np.int32)
