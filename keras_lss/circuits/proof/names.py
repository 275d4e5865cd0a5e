"""The lookup: each name must score higher against itself than against any other.

Up to 65,536 names, the model scores every pair. Beyond that, pairs are too many. Then a bound
covers them all, and the model scores the names that the bound finds weakest against every name.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_lss.circuits.circuit import ABSENT, Circuit, blank_batch
from keras_lss.circuits.incremental import NameFinder
from keras_lss.circuits.names import SHORT_CAPACITY, word_weights
from keras_lss.circuits.proof.rounding import FLOAT32_UNIT, relative_error
from keras_lss.core.latent_solver import LatentSolver
from keras_lss.runtime import progress

_WEAKEST = 256
_TRIED = 4


class NameCheck(NamedTuple):
    margins: np.ndarray  # [names]: at most a name's score against itself, less its best other.
    rounding: float  # The most by which a margin can differ between two float32 kernels.
    pairs_scored: int


def check_names(model: LatentSolver, count: int) -> NameCheck:
    """Over the first `count` names. It stops soon after a name loses; the rest then read inf."""
    # A score is a sum of ±W's entries, each of which goes through two sums of `bits` terms.
    kernel = np.abs(np.asarray(model.block.lookup.query.kernel, np.float64))
    rounding = 4 * (relative_error(2 * len(kernel), FLOAT32_UNIT) * kernel.sum() + 1e-30)

    margins, asked = np.full(count, np.inf), np.arange(count)
    if count > SHORT_CAPACITY:
        margins = margin_bounds(model, count)
        doubtful = np.count_nonzero(~(margins > rounding))
        asked = np.sort(np.argsort(np.nan_to_num(margins, nan=-np.inf))[: doubtful + _WEAKEST])
        margins[asked] = np.inf
    scored = 0
    with progress.shown("proving the lookup", len(asked)):
        for names, found in scored_margins(model, asked, count):
            margins[names], scored = found, scored + len(names)
            progress.advance(len(names))
            if not (found > 0).all():
                break
    return NameCheck(margins, rounding, scored * count)


def scored_margins(
    model: LatentSolver, asked: np.ndarray, count: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some of `asked` at a time, with their margins over the first `count` names."""
    lookup, finder = model.block.lookup, NameFinder(model)
    every_score = model.compiled_functions.get("scores", lambda *codes: lookup(*codes))
    best_score = model.compiled_functions.get("best", lambda *codes: ops.max(lookup(*codes), -1))
    queries, keys = finder.tile_shape(count)
    key_tiles = list(finder.codes(np.arange(count), keys))
    for number, codes in enumerate(finder.codes(asked, queries)):
        names = asked[number * queries : (number + 1) * queries]
        own, rivals = np.zeros(len(names)), []
        for index, tile in enumerate(key_tiles):
            if len(rows := np.flatnonzero(names // keys == index)):  # These are in this tile.
                scores = np.array(every_score(codes, tile))
                own[rows] = scores[rows, names[rows] % keys]
                scores[rows, names[rows] % keys] = -np.inf
                rivals.append(scores.max(axis=1))
            else:
                rivals.append(best_score(codes, tile))
        yield names, own - np.max([np.asarray(best) for best in rivals], axis=0)[: len(names)]


def margin_bounds(model: LatentSolver, count: int) -> np.ndarray:
    """A lower bound on each name's margin, from its query q and its code c.

    Against a name whose code differs in the bits D, the score is lower by 2 Σ q_i c_i over D.
    D has at least as many bits as the code's least distance, so take that many of the
    smallest terms, and any others that are negative.
    """
    distance = int(word_weights(model.spec.name_capacity)[1:].min())
    query = model.compiled_functions.get("query", lambda codes: model.block.lookup.query(codes))
    bounds = []
    for codes in NameFinder(model).codes(np.arange(count), 2_048):
        terms = np.sort(np.asarray(query(codes), np.float64) * np.asarray(codes), axis=1)
        bounds.append(terms[:, :distance].sum(1) + np.minimum(terms[:, distance:], 0).sum(1))
    return 2 * np.concatenate(bounds)[:count]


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
