"""Mechanism 4, self-correction: the wrong values that are put into a state in training.

A recipe draws them with the batch, in NumPy.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keras_lss.errors import InputError, users_code
from keras_lss.recipe.settings import Examples
from keras_lss.recipe.table import construct
from keras_lss.tasks.base import ABSENT, Batch, Ints


class Occasion(NamedTuple):
    """A batch that is about to be trained on."""

    shape: tuple[int, ...]  # [examples, iterations, *positions]
    answers: Ints  # [examples, *positions]
    empty: int  # The value that stands for empty.
    faulty: float  # The recipe's two settings.
    fault_rate: float
    random_symbols: Callable[[], Ints]  # Of `shape`, as common as they are in this batch.
    latest: np.ndarray | None = None  # Of `shape`, for circuits: the nodes just computed.


class Faults:
    """Subclass it, and write `__call__`."""

    # After a fault, whether the target is one correct step from the state as it is, or stays true.
    recomputes = True

    def __call__(self, rng: np.random.Generator, occasion: Occasion) -> Ints:
        """What each position is overwritten with before each iteration, or −1 for nothing."""
        raise NotImplementedError("faults define __call__(rng, occasion)")


class Anywhere(Faults):
    """A fault may land on any node, filled or not, and may empty it."""

    def __call__(self, rng: np.random.Generator, occasion: Occasion) -> Ints:
        shape, symbols = occasion.shape, occasion.random_symbols()
        symbols[rng.random(shape) < 1 / (occasion.empty + 1)] = occasion.empty
        faulty = rng.random((shape[0], *[1] * (len(shape) - 1))) < occasion.faulty
        return np.where(faulty & (rng.random(shape) < occasion.fault_rate), symbols, ABSENT)


class Latest(Faults):
    """In some batches, some of the values just computed turn random, and the target stays true."""

    recomputes = False

    def __call__(self, rng: np.random.Generator, occasion: Occasion) -> Ints:
        if occasion.latest is None:
            raise InputError("needs the depths of a circuit's nodes")
        faulty = rng.random() < occasion.faulty
        hit = faulty & (rng.random(occasion.shape) < occasion.fault_rate) & occasion.latest
        symbols = rng.integers(occasion.empty, size=occasion.shape, dtype=np.int32)
        return np.where(hit, symbols, ABSENT)


FAULTS = {"anywhere": Anywhere, "latest": Latest}


def schedule(
    rng: np.random.Generator, examples: Examples, done: float, occasion: Occasion, iterations: int
) -> Batch:
    """The `faults`, `iterations`, `rounding` and `alpha` of a batch, `done` into its stage.

    Every example has a copy of the last three, so that each device's share of a batch has them.
    """
    with users_code(f"faults {examples.faults}"):
        kind = FAULTS.get(examples.faults, examples.faults)
        faults = construct(kind, examples.faults_options, Faults)
        hits = np.asarray(faults(rng, occasion), np.int32)
        if hits.shape != occasion.shape or hits.min() < ABSENT or hits.max() > occasion.empty:
            raise InputError(f"should give -1 to {occasion.empty}, in the shape {occasion.shape}")
    if fewest := getattr(examples, "min_iterations", None):
        iterations = int(rng.integers(fewest, iterations + 1))
    share = getattr(examples, "rounding", None) or [1.0, 1.0]
    return {
        "faults": hits,
        "iterations": np.full(len(hits), iterations, np.int32),
        "rounding": np.full(len(hits), np.interp(done, [0, 1], share), np.float32),
        "alpha": np.full(len(hits), np.interp(done, [0, 1], examples.alpha), np.float32),
    }
