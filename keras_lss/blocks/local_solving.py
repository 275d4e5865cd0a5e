"""The local block's part in `core/following.py`.

A position's next value depends only on the symbols within the block's reach, and the network's
output for a neighbourhood that it has already been shown is remembered.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
from keras import ops

from keras_lss.core.following import Network, chunks, follow_change
from keras_lss.tasks.base import ABSENT, Ending

_CHUNK = 16_384  # Positions handled at once.
_TOGETHER = 2**22  # Positions of small examples that are solved as one.
_REMEMBERED = 2**20  # Neighbourhoods, which take about 150 bytes each.
_BATCHES = (4, 16, 64, 256)  # The sizes in which the network is called, each compiled once.


class Rule:
    """The network, as a function from a neighbourhood to the next value at its centre.

    A position's code is x · classes + value, and that of padding is ABSENT.
    """

    def __init__(self, model: Any, axes: int) -> None:
        self.reach, self.classes = model.spec.architecture.num_layers, model.empty + 1
        steps = np.indices((2 * self.reach + 1,) * axes) - self.reach
        self.within = np.abs(steps).sum(axis=0) <= self.reach
        self.steps = steps[:, self.within].T  # [neighbourhood, axes]
        self._known: dict[bytes, int] = {}
        centre = (slice(None), *(self.reach,) * axes)
        self._network = model.compiled_functions.get(
            "centre_values",
            lambda inputs: ops.argmax(
                model.iterate(e := model.encode(inputs), model.hold(e, inputs["values"]))[0][
                    centre
                ],
                axis=-1,
            ),
        )

    def __call__(self, codes: np.ndarray) -> np.ndarray:
        """[count, neighbourhood] -> [count]."""
        if len(self._known) > _REMEMBERED:
            self._known.clear()
        keys = codes.view(f"V{codes[0].nbytes}").ravel().tolist()
        values = np.fromiter(map(self._known.get, keys, repeat(ABSENT)), codes.dtype, len(keys))
        if rows := np.flatnonzero(values == ABSENT).tolist():
            new = {keys[row]: row for row in rows}
            self._known.update(zip(new, self._computed(codes[list(new.values())]), strict=True))
            values[rows] = [self._known[keys[row]] for row in rows]
        return values

    def _computed(self, codes: np.ndarray) -> Iterator[int]:
        """Each neighbourhood runs through the model as a tiny example of its own."""
        for part in chunks(codes, _BATCHES[-1]):
            batch = min(size for size in _BATCHES if size >= len(part))
            patches = np.full((batch, *self.within.shape), ABSENT, np.int32)
            patches[: len(part), self.within] = part
            x, values = np.divmod(patches, self.classes)
            yield from np.asarray(self._network({"x": x, "values": values}))[: len(part)].tolist()


def solve_locally(model: Any, examples: list[np.ndarray], caps: list[int]) -> list[Ending]:
    rule, by_shape = Rule(model, examples[0].ndim), defaultdict(list)
    for index, x in enumerate(examples):
        by_shape[x.shape].append(index)
    endings: dict[int, Ending] = {}
    for indices in by_shape.values():
        for group in chunks(np.array(indices), max(1, _TOGETHER // examples[indices[0]].size)):
            found = _solve(rule, np.stack([examples[i] for i in group]), np.array(caps)[group])
            endings.update(zip(group.tolist(), found, strict=True))
    return [endings[index] for index in range(len(examples))]


def _solve(rule: Rule, x: np.ndarray, caps: np.ndarray) -> list[Ending]:
    """Examples of one shape lie in one flat array, with a margin of padding around each."""
    margins = [(0, 0), *[(rule.reach, rule.reach)] * (x.ndim - 1)]
    empty = rule.classes - 1
    grids = np.pad(x.astype(np.int32), margins, constant_values=ABSENT) * rule.classes + empty
    codes, size = grids.reshape(-1), grids[0].size
    offsets = rule.steps @ grids.strides[1:] // grids.itemsize
    present = codes != ABSENT

    def step(stale: np.ndarray) -> np.ndarray:
        parts = chunks(stale, _CHUNK)
        new = np.concatenate([rule(codes[part[:, None] + offsets]) for part in parts])
        return codes[stale] // rule.classes * rule.classes + new

    network = Network(step, partial(_near, offsets, present), lambda stale: stale // size)
    ends = (each.tolist() for each in follow_change(network, codes, np.flatnonzero(present), caps))
    inside = (slice(None), *(slice(rule.reach, -rule.reach),) * (x.ndim - 1))
    return list(map(Ending, grids[inside] % rule.classes, *ends))


def _near(offsets: np.ndarray, present: np.ndarray, changed: np.ndarray) -> np.ndarray:
    """The positions within reach of these, once each. `present` is left as it was found."""
    found = [changed[:0]]
    for part in chunks(changed, _CHUNK):
        near = np.sort(part[:, None] + offsets, axis=None)
        near = near[present[near] & np.append(True, near[1:] != near[:-1])]
        present[near] = False  # So that no later chunk lists them again.
        found.append(near)
    stale = np.concatenate(found)
    present[stale] = True
    return stale
