"""The lookup, on every pair of names: each name must score higher against itself than any other."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_lss import progress
from keras_lss.circuits.circuit import ABSENT, Circuit, blank_batch
from keras_lss.evaluation.proof.rounding import FLOAT32_UNIT, relative_error
from keras_lss.models.latent_solver import LatentSolver
from keras_lss.solving.lookup import NameFinder

_TRIED = 4


class NameCheck(NamedTuple):
    margins: np.ndarray  # [names]: a name's score against itself, less its best against another.
    rounding: float  # The most by which a margin can differ between two float32 kernels.


def check_names(model: LatentSolver, count: int) -> NameCheck:
    """Over the first `count` names. It stops at the first tile of names with a losing one."""
    lookup, finder = model.block.lookup, NameFinder(model)
    every_score = model.compiled_functions.get("scores", lambda *codes: lookup(*codes))
    best_score = model.compiled_functions.get("best", lambda *codes: ops.max(lookup(*codes), -1))
    names, (queries, keys) = np.arange(count), finder.tile_shape(count)
    key_tiles, margins = list(finder.codes(names, keys)), []

    with progress.shown("proving the lookup", count):
        for number, asked in enumerate(finder.codes(names, queries)):
            home, offset = divmod(number * queries, keys)  # The tile that holds these very names.
            rows = np.arange(min(queries, count - number * queries))
            elsewhere = [best_score(asked, t) for i, t in enumerate(key_tiles) if i != home]
            scores = np.array(every_score(asked, key_tiles[home]))
            own = scores[rows, offset + rows]
            scores[rows, offset + rows] = -np.inf
            rivals = np.max([scores.max(axis=1), *map(np.asarray, elsewhere)], axis=0)
            margins.append(own - rivals[rows])
            progress.advance(len(rows))
            if not (margins[-1] > 0).all():
                break

    # A score is a sum of ±W's entries, each of which goes through two sums of `bits` terms.
    kernel = np.abs(np.asarray(lookup.query.kernel, np.float64))
    one_score = relative_error(2 * len(kernel), FLOAT32_UNIT) * kernel.sum() + 1e-30
    return NameCheck(np.concatenate(margins), 4 * one_score)


def confusions(model: LatentSolver, check: NameCheck, count: int) -> Iterator[Circuit]:
    """For names that lose: a circuit in which one node copies that name, whose value is unique."""
    losers = np.flatnonzero(~(check.margins > 0))[:_TRIED].astype(np.int32)
    winners = NameFinder(model).find(losers, np.arange(count, dtype=np.int32), worth=0)
    for loser, winner in zip(losers.tolist(), winners.tolist(), strict=True):
        nodes = min(max(loser, winner, 2) + 1, count)
        reader = max(set(range(min(nodes, 3))) - {loser, winner}, default=winner)
        if winner == loser:  # A tie, which it happens to win.
            continue
        arrays = {key: array[0] for key, array in blank_batch(1, nodes).items()}
        arrays["literals"][:] = np.arange(nodes) == loser
        arrays["literals"][reader], arrays["operands"][reader, 0] = ABSENT, loser
        names = tuple(f"x_{node}" for node in range(nodes))
        yield Circuit(names, modulus=model.empty, words=model.spec.signature.words, **arrays)
