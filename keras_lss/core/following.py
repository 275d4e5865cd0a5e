"""Solve in time that follows the work, for a model whose state is its answers.

If a position's next value depends only on a few others, it is computed again only when one of those
has just changed: otherwise it would come out as it is. So the values and the iteration counts are
the plain loop's. A block says which positions read a position, and computes some of them alone.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

Positions = np.ndarray  # Indices into the positions of all the examples, end to end.


class Network(NamedTuple):
    step: Callable[[Positions], np.ndarray]  # The next entries of `values` at these positions.
    readers: Callable[[Positions], Positions]  # Those that read any of these, once each.
    example_of: Callable[[Positions], np.ndarray]


def follow_change(
    network: Network, values: np.ndarray, stale: Positions, caps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Update `values` in place until nothing changes, starting with the positions `stale`.

    `values` is [positions], or [positions, runs] for several runs of each example. Returns for
    each example, and run, its iterations and whether it stopped before its entry of `caps`.
    """
    last_change = np.zeros((len(caps), *values.shape[1:]), int)
    iteration, soonest_cap = 1, caps.min()
    while len(stale):
        new = network.step(stale)
        changed = new != values[stale]
        values[stale] = new
        rows, *runs = np.nonzero(changed)
        last_change[network.example_of(stale[rows]), *runs] = iteration
        stale, iteration = network.readers(stale[changed.any(1) if runs else rows]), iteration + 1
        if iteration > soonest_cap:
            stale = stale[caps[network.example_of(stale)] >= iteration]
    caps = caps.reshape(-1, *[1] * (values.ndim - 1))
    return np.minimum(last_change + 1, caps), last_change < caps


def chunks(array: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (array[start : start + size] for start in range(0, len(array), size))


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`arange(start, start + count)` for each pair, end to end."""
    shifts = (starts + counts - counts.cumsum()).repeat(counts)
    return shifts + np.arange(len(shifts))
