"""Training batches for any task. Each holds examples of similar sizes, so short ones cost little.

The order of the draws from `rng` is part of what a seed means, and must not change.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import ceil, log, prod
from typing import Any, NamedTuple

import numpy as np

from keras_lss.core.faults import Occasion, schedule
from keras_lss.core.task import ABSENT, BaseTask, Batch, Ints, Shape, enclosing
from keras_lss.recipe.settings import Recipe, Stage

_SMALLEST, _GROWTH = 6.25, 1.6  # Buckets end at 6, 10, 16, 25, 40, 65, …


class Bucket(NamedTuple):
    """Examples that are padded to one shape, for which the step is compiled once."""

    weight: int  # How many examples, or sizes, it holds.
    shape: Shape
    draw: Callable[[np.random.Generator, int], list[Any]]


class Dataset:
    """A user's own examples, to train on in place of drawn ones."""

    kind: str  # Of the task that a model of them keeps.
    digest: str  # By which a run knows them.
    task_keys: dict[str, Any]  # Their `size`, and that task's `options`.
    examples: list[Any]
    _buckets: Sequence[Bucket] = ()

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, row: int) -> Any:
        return self.examples[row]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.examples)

    def as_pair(self) -> tuple[Any, Any]:
        """Its inputs and answers, as a task's `paired` takes them."""
        raise NotImplementedError

    def buckets(self, task: BaseTask) -> Sequence[Bucket]:
        if not self._buckets:
            shapes = np.array([task.shape_of(example) for example in self])
            self._buckets = [
                Bucket(len(rows), (*shapes[rows].max(axis=0).tolist(),), partial(self._draw, rows))
                for rows in _by_bucket(shapes.max(axis=1).tolist())
            ]
        return self._buckets

    def _draw(self, rows: list[int], rng: np.random.Generator, count: int) -> list[Any]:
        return [self[rows[index]] for index in rng.integers(len(rows), size=count)]


def drawn_buckets(task: BaseTask, smallest: int, largest: int) -> list[Bucket]:
    """From the smallest examples to the largest."""
    sizes = np.arange(smallest, largest + 1)
    groups = [sizes[rows] for rows in _by_bucket(sizes.tolist())]
    return [
        Bucket(len(g), task.training_shape(int(g[-1])), partial(_draw, task, g)) for g in groups
    ]


def _draw(task: BaseTask, sizes: np.ndarray, rng: np.random.Generator, count: int) -> list[Any]:
    chosen = rng.choice(sizes, count) if len(sizes) > 1 else sizes.repeat(count)
    each = zip(*(array.tolist() for array in np.unique_counts(chosen)), strict=True)
    return [example for pair in each for example in task.training_examples(rng, *pair)]


def _by_bucket(sizes: list[int]) -> list[list[int]]:
    """The indices of the sizes in each. A size just past a bucket's end does not begin another."""
    rows, top = defaultdict(list), max(sizes) / 1.1
    for row, size in enumerate(sizes):
        rows[max(ceil(log(min(size, top) / _SMALLEST, _GROWTH) - 1e-9), 0)].append(row)
    return [rows[number] for number in sorted(rows)]


def choose(buckets: Sequence[Bucket], rng: np.random.Generator, grow: Any, done: float) -> Bucket:
    """A bucket's chance follows the root of its weight, so that rare sizes are still seen."""
    if grow:
        buckets = buckets[: 1 + int(np.interp(done, [0, 1], grow) * (len(buckets) - 1))]
    chances = np.sqrt([bucket.weight for bucket in buckets])
    return buckets[rng.choice(len(buckets), p=chances / chances.sum()) if buckets[1:] else 0]


def batch_from(
    bucket: Bucket, rng: np.random.Generator, recipe: Recipe, stage: Stage, done: float
) -> Batch:
    task, unroll = recipe.task.task, stage.examples["unroll"]
    count = unroll.rows(prod(bucket.shape))
    examples = bucket.draw(rng, count)
    shape = enclosing([bucket.shape, *map(task.shape_of, examples)])
    inputs, answers = task.batch_of(examples, shape), task.answers_in(examples, shape)
    slots, iterations = task.slots_in(inputs), unroll.length(shape)
    faults = (count, iterations if unroll.faulty else 1, *shape)

    def random_symbols() -> Ints:
        return rng.integers(task.symbols, size=faults, dtype=np.int32)

    rates = unroll.faulty, unroll.fault_rate
    occasion = Occasion(faults, answers, task.symbols, *rates, random_symbols)
    return {
        **inputs,
        **schedule(rng, unroll, done, occasion, iterations),
        "answers": np.where(slots, answers, 0),
        "start": np.full_like(answers, task.symbols),
        "kinds": np.where(slots, 0, ABSENT).astype(np.int32),
        "past": np.zeros(count, np.int32),
        "sharpness": np.ones(count, np.float32),
        "seed": rng.integers(2**30, size=count, dtype=np.int32),
    }
