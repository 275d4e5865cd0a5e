"""A recipe's training batches, each a function of the seed and the step alone. No backend.

A batch holds examples of similar sizes, so short ones cost little. The order of the draws from
`rng` is part of what a seed means, and must not change.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from math import ceil, log, prod
from typing import NamedTuple, cast

import numpy as np

from keras_lss.errors import RunError
from keras_lss.faults import Occasion, schedule
from keras_lss.recipe.settings import (
    BatchUnroll,
    CircuitStage,
    Recipe,
    Stage,
    UnrollStage,
    UnrollTable,
)
from keras_lss.runtime.machine import local_pool
from keras_lss.tasks.base import ABSENT, Array, BaseTask, Batch, Dataset, Ints, Shape, enclosing
from keras_lss.training.circuit_batches import GivenCircuits, circuit_batch

Pair = tuple[dict[str, Array], dict[str, Batch]]  # `x` and `y`, each by the name of the unroll.
_TRAINING_STREAM = 1  # Keeps these draws apart from those of `generate`, whatever the seeds.
_SMALLEST, _GROWTH = 6.25, 1.6  # Buckets end at 6, 10, 16, 25, 40, 65, …


class Bucket(NamedTuple):
    """Examples that are padded to one shape, for which the step is compiled once."""

    weight: int  # How many examples, or sizes, it holds.
    shape: Shape
    draw: Callable[[np.random.Generator, int], list[object]]


class Batches:
    """Calling it with a step gives that step's batch, so a resumed run needs no record of its data.

    `given` holds examples to train on in place of drawn ones.
    """

    def __init__(self, recipe: Recipe, given: Dataset | None = None) -> None:
        self.recipe, self.given = recipe, given
        self._buckets: dict[tuple[int, int], list[Bucket]] = {}  # Finding a shape takes a draw.

    def __call__(self, step: int) -> Pair:
        _, stage, start = self.recipe.stage_at(step)
        seed = np.random.SeedSequence(self.recipe.seed, spawn_key=(_TRAINING_STREAM, step))
        return self._drawn(np.random.default_rng(seed), stage, (step - start) / stage.steps)

    def samples(self, stage: Stage) -> list[Pair]:
        """A batch of each shape that the stage has."""
        buckets = self.buckets(stage.unroll) if isinstance(stage, UnrollStage) else [None]
        return [self._drawn(np.random.default_rng(0), stage, 0.0, bucket) for bucket in buckets]

    def _drawn(
        self, rng: np.random.Generator, stage: Stage, done: float, bucket: Bucket | None = None
    ) -> Pair:
        task, x = self.recipe.task.task, {}
        if isinstance(stage, CircuitStage):
            y = circuit_batch(rng, self.recipe, stage, done, cast(GivenCircuits, self.given))
        else:
            unroll = stage.examples["unroll"]
            bucket = bucket or _choose(self.buckets(unroll), rng, unroll.grow, done)
            y = {"unroll": _batch_from(bucket, rng, task, unroll, done)}
        for kind, part in y.items():
            rows, table = len(part["seed"]), stage.examples[kind]
            inputs = {field: part.pop(field) for field in task.input_fields if field in part}
            x[kind] = part.pop("tokens", inputs)  # A chain of thought reads those alone.
            part["rows"] = np.arange(rows, dtype=np.int32)  # A replica's share of a pool.
            if getattr(table, "tokens", None) and not self.given:  # Its shape gives the length.
                x[kind]["row"] = np.zeros((rows, table.tokens), np.int32)
            if not (isinstance(table, UnrollTable) and table.varies):
                part.pop("iterations", None)  # The unroll knows their count.
        return x, y

    def buckets(self, unroll: BatchUnroll) -> list[Bucket]:
        """From the smallest examples to the largest."""
        task, largest = self.recipe.task.task, unroll.size or self.recipe.task.size or 1
        ends = (0, 0) if self.given else (min(unroll.min_size or largest, largest), largest)
        if ends in self._buckets:
            return self._buckets[ends]
        buckets = []
        if self.given:
            shapes = np.array([task.shape_of(example) for example in self.given])
            for rows in _by_bucket(shapes.max(axis=1).tolist()):
                shape = tuple(shapes[rows].max(axis=0).tolist())
                buckets.append(Bucket(len(rows), shape, partial(_pick, self.given.examples, rows)))
        else:
            sizes = np.arange(ends[0], ends[1] + 1)
            for rows in _by_bucket(sizes.tolist()):
                shape = task.training_shape(int(sizes[rows[-1]]))
                buckets.append(Bucket(len(rows), shape, partial(_draw, task, sizes[rows])))
        return self._buckets.setdefault(ends, buckets)


def _pick(
    examples: Sequence[object], rows: list[int], rng: np.random.Generator, count: int
) -> list[object]:
    return [examples[rows[index]] for index in rng.integers(len(rows), size=count)]


def _draw(task: BaseTask, sizes: np.ndarray, rng: np.random.Generator, count: int) -> list[object]:
    chosen = rng.choice(sizes, count) if len(sizes) > 1 else sizes.repeat(count)
    each = zip(*(array.tolist() for array in np.unique_counts(chosen)), strict=True)
    return [example for pair in each for example in task.training_examples(rng, *pair)]


def _by_bucket(sizes: list[int]) -> list[list[int]]:
    """The indices of the sizes in each. A size just past a bucket's end does not begin another."""
    rows, top = defaultdict(list), max(sizes) / 1.1
    for row, size in enumerate(sizes):
        rows[max(ceil(log(min(size, top) / _SMALLEST, _GROWTH) - 1e-9), 0)].append(row)
    return [rows[number] for number in sorted(rows)]


def _choose(
    buckets: Sequence[Bucket], rng: np.random.Generator, grow: list[float] | None, done: float
) -> Bucket:
    """A bucket's chance follows the root of its weight, so that rare sizes are still seen."""
    if grow:
        buckets = buckets[: 1 + int(np.interp(done, [0, 1], grow) * (len(buckets) - 1))]
    chances = np.sqrt([bucket.weight for bucket in buckets])
    return buckets[rng.choice(len(buckets), p=chances / chances.sum()) if buckets[1:] else 0]


def _batch_from(
    bucket: Bucket, rng: np.random.Generator, task: BaseTask, unroll: BatchUnroll, done: float
) -> Batch:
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
        "values": np.where(slots, answers, 0),
        "start": np.full_like(answers, task.symbols),
        "kinds": np.where(slots, 0, ABSENT).astype(np.int32),
        "past": np.zeros(count, np.int32),
        "sharpness": np.ones(count, np.float32),
        "seed": rng.integers(2**30, size=count, dtype=np.int32),
    }


_workers_batches: Batches  # Sent once, since it may hold a whole data set.


class BatchPrefetcher(ExitStack):
    """Draws batches ahead: on a thread, which keeps up with a CPU, or in worker processes."""

    def __init__(self, batches: Batches, end: int, workers: int = 0) -> None:
        super().__init__()
        pool = local_pool(workers, partial(_keep, batches)) if workers else ThreadPoolExecutor(1)
        self._pool = self.enter_context(pool)
        self._draw = _draw_in_worker if workers else batches
        self._end, self._ahead = end, 2 * workers + 2
        self._coming: dict[int, Future[Pair]] = {}

    def batches(self, steps: range) -> Iterator[Pair]:
        try:
            for step in steps:
                # A step's batch is kept until the next is taken: Keras looks at the first twice.
                self._coming = coming = {
                    ahead: self._coming.get(ahead) or self._pool.submit(self._draw, ahead)
                    for ahead in range(step, min(step + self._ahead, self._end))
                }
                yield coming[step].result()
        except BrokenExecutor:
            raise RunError("a process that draws batches has died") from None


def _keep(batches: Batches) -> None:
    global _workers_batches
    _workers_batches = batches


def _draw_in_worker(step: int) -> Pair:
    return _workers_batches(step)
