"""Bounds on what a network computes, with its rounding. Each comparison fails for NaN.

A bound holds for every evaluation of the same formula, in any order of summation, and so for
batches of any shape. It is the error already there, times the operation's Lipschitz constant,
plus the operation's own rounding.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from keras_lss.layers.graph_solving import GraphNetwork
from keras_lss.model import LatentSolver
from keras_lss.tasks.circuits.network import NORM_EPSILON, Network, rms_norm, silu

FLOAT32_UNIT, FLOAT64_UNIT = 2.0**-24, 2.0**-53

_LARGEST = 2.0**30  # Under it, no square overflows, and what underflows is less than _TINY.
_TINY = 1e-12
_SILU_SLOPE = 1.1  # Its derivative lies between −0.1 and 1.0999.
_SILU_ROUNDINGS = 16  # Allows `exp` an error of several units in the last place.


def relative_error(roundings: int, unit: float) -> float:
    """Of a result that went through this many roundings: Higham's γ."""
    return roundings * unit / (1 - roundings * unit)


def _length(x: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(x, x))[:, None]


@dataclass(frozen=True)
class Bounded:
    """Float64 vectors for the lookup block, each with a bound on its distance from the exact one.

    Every evaluation is within `error` of the exact vector, so within twice that of `value`.
    """

    value: np.ndarray  # [cases, width]
    error: np.ndarray  # [cases, 1]: a Euclidean distance.
    peak: float = 0.0  # No number on the way here is larger, partial sums included.

    @classmethod
    def exact(cls, value: np.ndarray) -> Self:
        return cls(value, np.zeros((len(value), 1)))

    @classmethod
    def logits(cls, network: Network, symbols: np.ndarray) -> Self:
        return network.formula(symbols, cls.exact, cls.rms_norm, cls.silu)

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
        return self._then(rms_norm(self.value), carried, width + 10, squares)

    def silu(self) -> Self:
        return self._then(silu(self.value), _SILU_SLOPE * self.error, _SILU_ROUNDINGS, 0)


Context = tuple[int, int, tuple[int, ...]]  # What `GraphNetwork.context` takes.
Halves = tuple[Context, Context]  # A position's, and its twin's.


class Box(NamedTuple):
    """The sets of edges that lie within `may`, and have a member of each of `groups`."""

    may: np.ndarray  # [rows]
    groups: np.ndarray  # [groups, rows]
    classes: list[int]  # Only these can have the highest logit.
    margin: float  # The first one's least lead over those that cannot, less rounding.


class GraphBounds(GraphNetwork):
    """The graph block's formulas on intervals, which hold every evaluation in float32 or better.

    An interval is an array whose first axis is [low, high]. ReLU and maxima keep that order.
    """

    def __init__(self, model: LatentSolver) -> None:
        super().__init__(model)
        weights = (self.hidden, *self.kernels.values())
        self.peak = np.max([np.abs(weight).max() for weight in weights])
        self.normed = self._widened(self.normed, np.abs(self.normed), self.normed.shape[1] + 16)
        self._edge = cache(lambda halves: self.edge(*(self.context(*half) for half in halves)))
        self._vote = cache(lambda halves: self.times(self._edge(halves), "vote"))

    @property
    def fault(self) -> str | None:
        if self.peak < _LARGEST:
            return None
        return f"a step's numbers may reach {self.peak:.3g}, so that float32 may overflow"

    def _error(self, size: np.ndarray, roundings: int) -> np.ndarray:
        """Of a sum whose terms add up to `size` without their signs.

        One more rounding covers this file's own arithmetic, which is in float64.
        """
        self.peak = np.maximum(self.peak, size.max(initial=0))
        return relative_error(roundings + 1, FLOAT32_UNIT) * size + _TINY

    def _widened(self, x: np.ndarray, size: np.ndarray, roundings: int) -> np.ndarray:
        error = self._error(size, roundings)
        return np.stack([x - error, x + error])

    def times(self, x: np.ndarray, kernel: str) -> np.ndarray:
        weights = self.kernels[kernel]
        middle, radius = x.mean(axis=0) @ weights, (x[1] - x[0]) / 2 @ np.abs(weights)
        bounds = self._widened(middle, np.abs(x).max(axis=0) @ np.abs(weights), len(weights))
        return bounds + np.stack([-radius, radius])

    def boxes(
        self,
        own: Halves,
        node: Halves,
        rows: list[tuple[bool, Halves]],
        groups: np.ndarray,
        unique: np.ndarray,
    ) -> Iterator[Box]:
        """Split all the sets of edges around a position, until one class wins in each part.

        Args:
            own: The position.
            node: Its node.
            rows: The other edges that the node may have, and whether each stands before `own`.
            groups: [groups, rows]. A set has a member of each.
            unique: [rows]. A set has at most one of these.
        """
        # A row raises the maximum over all edges, and perhaps that over the earlier ones.
        always = np.maximum(self._vote(own), self._vote(node))
        floor = np.hstack([0 * always, always])
        votes = [np.hstack([self._vote(at) * before, self._vote(at)]) for before, at in rows]
        lows, highs = np.moveaxis(np.maximum(np.reshape(votes, (-1, *floor.shape)), floor), 1, 0)
        stack = [(np.ones(len(rows), bool), groups)]
        while stack:
            may, groups = stack.pop()
            if not (groups & may).any(axis=1).all():
                continue
            low = np.max([floor[0], *(lows[group & may].min(axis=0) for group in groups)], axis=0)
            high = np.vstack([floor[1], highs[may]]).max(axis=0)
            best, leads = self._leads(own[0][0], np.hstack([self._edge(own), [low, high]]))
            rivals = np.flatnonzero(~(leads > 0)).tolist()
            gains = np.maximum(lows - low, 0).sum(axis=1) * may
            if not (rivals and gains.max(initial=0) > 0):
                yield Box(may, groups, [best, *rivals], leads[leads > 0].min())
                continue
            row = np.arange(len(rows)) == gains.argmax()
            with_it = may & (row | ~unique) if unique[row].any() else may
            stack += [(may & ~row, groups), (with_it, np.vstack([groups, row]))]

    def _leads(self, code: int, around: np.ndarray) -> tuple[int, np.ndarray]:
        """The class that wins in the middle of `around`, and its least lead over each other.

        A ReLU lies under its chord, and over both 0 and its input. With those lines in its place,
        a lead is linear in `around`, and so is least at a corner.
        """
        up, down, read_out = (self.kernels[name] for name in ("up", "down", "read_out"))
        middle, radius = around.mean(axis=0), (around[1] - around[0]) / 2
        best = int(self.logits(code, middle).argmax())
        lead = read_out[:, [best]] - read_out
        centre, error = middle @ up, self._error(np.abs(around).max(axis=0) @ np.abs(up), len(up))
        spread = radius @ np.abs(up) + error
        least, most = np.maximum(centre - spread, 0), np.maximum(centre + spread, 0)
        weights = down @ lead  # [neurons, classes]
        lower = [np.maximum(centre, 0), centre > 0]  # A line's height at the centre, and its slope.
        upper = [(least + most) / 2, (most - least) / (2 * spread)]
        heights, slopes = np.where(weights > 0, *np.array([lower, upper])[..., None]) * weights
        leads = self.hidden[code] @ lead + heights.sum(axis=0)
        leads -= radius @ np.abs(up @ slopes) + error @ np.abs(slopes)
        # The sum into the hidden vector, the head's norm and the read-out are rounded too.
        hidden = np.abs(self.hidden[code]) + most @ np.abs(down)
        hidden_error = self._error(hidden, len(down) + len(read_out) + 4)
        rounding = hidden_error @ np.abs(read_out) + self._error(hidden @ np.abs(read_out), 0)
        leads -= rounding + rounding[best]
        leads[best] = np.inf
        return best, leads
