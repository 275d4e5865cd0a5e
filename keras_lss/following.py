"""Solve in time that follows the work, for a model whose state is its answers.

If a position's next value depends only on a few others, it is computed again only when one of those
has just changed: otherwise it would come out as it is. And what the network has made of one case,
it would make of it again. So the values and the iteration counts are the plain loop's.

Circuits, graphs and grids share the loop and the memory. Each says which positions read a
position, and computes some of them alone. The part for grids and sequences is in this file.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from keras_lss.tasks.base import ABSENT, Array, Ending

if TYPE_CHECKING:  # `simulate` uses this file with no backend.
    from keras import Model

Positions = np.ndarray  # Indices into the positions of all the examples, end to end.

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # As a factor, it spreads near keys far apart.
_VACANT = 0
_CHUNK = 16_384  # Positions handled at once.
_BATCHES = (4, 16, 64, 256)  # The sizes in which the local block is called, each compiled once.


def follow_change(
    step: Callable[[Positions], np.ndarray],
    readers: Callable[[Positions], Positions],
    stale: Positions,
    starts: Positions,
    caps: np.ndarray,
    runs: int = 1,
) -> Iterator[tuple[int, bool]]:
    """Iterate until nothing changes.

    Args:
        step: Gives some positions their next values, and says which changed in each run.
        readers: Gives the positions that read any of those that have changed, once each.
        stale: The positions to compute first.
        starts: The first position of each example.
        caps: The most iterations of each example.
        runs: How many times each example is being solved, side by side.

    Returns:
        For each example and run, its iterations and whether it stopped before its cap.
    """
    last_change, example_of = np.zeros((len(caps), runs), int), starts[1:].searchsorted
    iteration, soonest_cap = 1, caps.min()
    while len(stale):
        changed = step(stale).reshape(-1, runs)
        rows, columns = changed.nonzero()
        last_change[example_of(stale, "right")[rows], columns] = iteration
        stale, iteration = readers(stale[changed.any(axis=1)]), iteration + 1
        if iteration > soonest_cap:
            stale = stale[caps[example_of(stale, "right")] >= iteration]
    last, caps = last_change.ravel(), caps.repeat(runs)
    return zip(np.minimum(last + 1, caps).tolist(), (last < caps).tolist(), strict=True)


class Memory:
    """The outputs of one function of whole numbers, in a hash table that NumPy searches in bulk.

    Args:
        arguments: How many the function takes.
        limit: Once it holds more outputs than this, it forgets them all.
        room: For how many it has room from the start.
    """

    def __init__(self, arguments: int = 1, limit: int = 2**20, room: int = 1) -> None:
        self._limit, self._taken = limit, 0
        # A row holds keys, and then their output plus one.
        self._table = np.zeros((2 << min(room, limit).bit_length(), arguments + 1), np.int64)

    def __call__(self, function: Callable[..., np.ndarray], *keys: np.ndarray) -> np.ndarray:
        """`function(*keys)`, for int64 arrays. Only new keys reach it, once each. It gives ≥ 0."""
        outputs, others = self._look_up(self._slots(keys), keys)
        if len(others):
            self._make_room(len(others))
            rest = [key[others] for key in keys]
            outputs[others] = self._find(rest, lambda new: function(*(key[new] for key in rest)))
        return outputs

    def _slots(self, keys: Sequence[np.ndarray]) -> np.ndarray:
        mixed = keys[0].view(np.uint64) * _GOLDEN_RATIO
        for key in keys[1:]:
            mixed = (mixed ^ (mixed >> 32) ^ key.view(np.uint64)) * _GOLDEN_RATIO
        return (mixed >> (65 - len(self._table).bit_length())).view(np.int64)

    def _look_up(self, slots: np.ndarray, keys: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        """The outputs in these slots, and which of the slots do not hold their keys."""
        rows = self._table.take(slots, axis=0).T
        others = rows[-1] == _VACANT
        for stored, key in zip(rows, keys, strict=False):
            others |= stored != key
        return rows[-1] - 1, others.nonzero()[0]

    def _make_room(self, count: int) -> None:
        """The table stays at most half full, so that a search ends soon."""
        if 2 * (self._taken + count) > len(self._table):
            kept = self._table[(self._table[:, -1] != _VACANT) & (self._taken <= self._limit)]
            size = 4 << (len(kept) + count + 256).bit_length()
            self._table, self._taken = np.zeros((size, kept.shape[1]), np.int64), 0
            self._find(list(kept.T[:-1]), lambda new: kept[new, -1] - 1)

    def _find(self, keys: list[np.ndarray], compute: Callable[..., np.ndarray]) -> np.ndarray:
        """Each key moves on from slot to slot, until it meets itself or takes a vacant one."""
        slots, outputs, moving = self._slots(keys), self._table[:, -1], np.arange(len(keys[0]))
        is_new = np.zeros(len(slots), bool)
        while len(moving):
            if len(asking := moving[outputs[slots[moving]] == _VACANT]):
                outputs[slots[asking]] = asking + 1  # One of them remains in each slot.
                is_new[takers := asking[outputs[slots[asking]] == asking + 1]] = True
                for column, key in zip(self._table.T, keys, strict=False):
                    column[slots[takers]] = key[takers]
            moving = moving[self._look_up(slots[moving], [key[moving] for key in keys])[1]]
            slots[moving] = (slots[moving] + 1) % len(outputs)
        if len(new := np.flatnonzero(is_new)):
            outputs[slots[new]], self._taken = compute(new) + 1, self._taken + len(new)
        return outputs[slots] - 1


def chunks(array: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (array[start : start + size] for start in range(0, len(array), size))


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`arange(start, start + count)` for each pair, end to end."""
    shifts = (starts + counts - counts.cumsum()).repeat(counts)
    return shifts + np.arange(len(shifts))


def distinct(parts: Iterable[Positions], allowed: np.ndarray) -> Positions:
    """The positions in `parts` that are `allowed`, once each. `allowed` is left as it was found."""
    listed = [np.zeros(0, int)]
    for part in parts:
        found = np.sort(part[allowed.take(part)])
        allowed[found] = False
        listed.append(found[np.append(True, found[1:] != found[:-1])[: len(found)]])
    allowed[positions := np.concatenate(listed)] = True
    return positions


class _LocalRule:
    """The local block, as a function from a neighbourhood to the next value at its centre.

    A position's code is x · classes + value, and that of padding is ABSENT.
    """

    def __init__(self, model: "Model", axes: int) -> None:
        self.reach, self.classes = model.spec.architecture.num_layers, model.empty + 1
        steps = np.indices((2 * self.reach + 1,) * axes) - self.reach
        self.within = np.abs(steps).sum(axis=0) <= self.reach
        self.steps = steps[:, self.within].T  # [neighbourhood, axes]
        self._network = model.compiled_functions.get("centre_logits", partial(_at_centre, model))

        # The memory's keys are the codes, each plus one, packed into as few numbers as hold them.
        self._bits = (model.spec.input_symbols * self.classes).bit_length()
        self._word, digit = np.divmod(np.arange(len(self.steps)), 63 // self._bits)
        self._shift, words = digit * self._bits, self._word[-1] + 1
        self._packing = (self._word == np.arange(words)[:, None]) << self._shift
        self._memory = Memory(words)

    def __call__(self, codes: np.ndarray) -> np.ndarray:
        """[count, neighbourhood] -> [count]."""
        return self._memory(self._computed, *self._packing @ (codes.T + 1))

    def _computed(self, *keys: np.ndarray) -> np.ndarray:
        """Each neighbourhood runs through the model as a tiny example of its own."""
        codes, found = (np.transpose(keys)[:, self._word] >> self._shift) % 2**self._bits - 1, []
        for part in chunks(codes, _BATCHES[-1]):
            batch = min(size for size in _BATCHES if size >= len(part))
            patches = np.full((batch, *self.within.shape), ABSENT, np.int32)
            patches[: len(part), self.within] = part
            found.append(np.asarray(self._network(*np.divmod(patches, self.classes)))[: len(part)])
        return np.concatenate(found).argmax(axis=1)


def _at_centre(model: "Model", x: Array, values: Array) -> Array:
    """The logits of one iteration, at the centre of each example."""
    prepared = model.encode({"x": x})
    logits, *_ = model.iterate(prepared, model.hold(prepared, values))
    return logits[(slice(None), *(side // 2 for side in x.shape[1:]))]


def solve_cells(model: "Model", examples: Sequence[object], caps: list[int]) -> list[Ending]:
    """Solve grids or sequences with the local block."""
    rule, by_shape = _LocalRule(model, len(model.task.shape_of(examples[0]))), defaultdict(list)
    for index, example in enumerate(examples):
        by_shape[model.task.shape_of(example)].append(index)
    endings: dict[int, Ending] = {}
    for shape, indices in by_shape.items():
        x = model.task.batch_of([examples[index] for index in indices], shape)["x"]
        endings.update(zip(indices, _solve(rule, x, np.array(caps)[indices]), strict=True))
    return [endings[index] for index in range(len(examples))]


def _solve(rule: _LocalRule, x: np.ndarray, caps: np.ndarray) -> list[Ending]:
    """Examples of one shape lie in one flat array, with a margin of padding around each."""
    margins = [(0, 0), *[(rule.reach, rule.reach)] * (x.ndim - 1)]
    empty = rule.classes - 1
    grids = np.pad(x.astype(np.int32), margins, constant_values=ABSENT) * rule.classes + empty
    codes, starts = grids.reshape(-1), np.arange(len(x)) * grids[0].size
    offsets = rule.steps @ grids.strides[1:] // grids.itemsize
    present = codes != ABSENT

    def step(stale: Positions) -> np.ndarray:
        parts = chunks(stale, _CHUNK)
        new = np.concatenate([rule(codes[part[:, None] + offsets]) for part in parts])
        change = new - codes[stale] % rule.classes
        codes[stale] += change
        return change != 0

    def readers(changed: Positions) -> Positions:
        near = ((part[:, None] + offsets).ravel() for part in chunks(changed, _CHUNK))
        return distinct(near, present)

    ends = follow_change(step, readers, np.flatnonzero(present), starts, caps)
    inside = (slice(None), *(slice(rule.reach, -rule.reach),) * (x.ndim - 1))
    return [Ending(v, *end) for v, end in zip(grids[inside] % rule.classes, ends, strict=True)]
