"""Training and solving on the device that JAX finds. It needs no TensorFlow.

    python benchmarks/gpu.py [--tiny] [train] [bfloat16] [paper] [tokens] [draw] [solve]

For the same host's CPU, set JAX_PLATFORMS=cpu. Two devices that print the same digest agree in
every value and every count of iterations. `--tiny` checks this script, and measures nothing.
"""

import math
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

from measuring import chosen, start_as_a_command

import keras_lss
from keras_lss.recipe.loading import load_recipe

TINY = "--tiny" in sys.argv
SECONDS = 0.0 if TINY else 1.0
TINY_RECIPE = {
    "task": {"modulus": 3, "nodes": 8, "leaves": 2, "max_depth": 2},
    "model": {"hidden_dim": 8, "num_heads": 1, "num_mlps": 1, "mlp_dim": 8},
    "optimizer": {"kind": "adamw"},
    "stages": {"tiny": {"steps": 100, "one_step": {"circuits": 2}}},
}


class Work(NamedTuple):
    """Something to time, which has been compiled."""

    title: str
    run: Callable[[], object]
    count: int  # What one run does,
    unit: str  # of these.


def report(work: Work) -> None:
    began, runs = time.perf_counter(), 0
    while not runs or time.perf_counter() - began < SECONDS:
        work.run()
        runs += 1
    rate = runs * work.count / (time.perf_counter() - began)
    print(f"{work.title}: {rate:,.1f} {work.unit}/s", flush=True)


def training(name: str, precision: str, count: int) -> Iterator[Work]:
    """`count` steps at a time, through `fit` and with their batches, in each stage."""
    from keras_lss.training.api import plan_run
    from keras_lss.training.run import compiled_model, fit_steps, prefetcher

    plan = plan_run(TINY_RECIPE if TINY else name, {"run.precision": precision})
    recipe, start = plan.recipe, 0
    for stage, settings in recipe.stages.items():
        take = partial(fit_steps, compiled_model(plan.batches), recipe, ahead=prefetcher(plan))
        if not math.isfinite(loss := take(range(start, start + 2))["loss"]):
            sys.exit(f"{name} in {precision} has a loss of {loss}")
        title = f"train {name} in {precision}, {stage} (first loss {loss:.3f})"
        yield Work(title, partial(take, range(start + 2, start + 2 + count)), count, "steps")
        start += settings.steps


def drawing() -> Iterator[Work]:
    from keras_lss.training.batches import Batches, BatchPrefetcher

    def take(batches: Iterator[Any]) -> None:
        list(islice(batches, 64))

    recipe = load_recipe(TINY_RECIPE if TINY else "ds_ec")
    for workers in (0,) if TINY else (0, 12):
        drawer = BatchPrefetcher(Batches(recipe), recipe.steps, workers)
        batches = chain.from_iterable(map(drawer.batches, repeat(range(recipe.steps))))
        take(batches)  # Every worker has started.
        yield Work(f"draw ds_ec with {workers} workers", partial(take, batches), 64, "batches")


def solving(name: str, counts: dict[int, int]) -> Iterator[Work]:
    """`counts` gives the number of circuits at each size."""
    model = keras_lss.load(name)

    def solve(circuits: list[Any]) -> list[Any]:
        return list(model.solve_many(circuits))

    for nodes, count in ({8: 2} if TINY else counts).items():
        circuits = list(keras_lss.circuits.generate(nodes, count))
        solutions = solve(circuits)
        answers = map(model.task.answers, circuits)
        right = sum(s.values == values for s, values in zip(solutions, answers, strict=True))
        digest = zlib.crc32(repr([(s.values, s.iterations) for s in solutions]).encode())
        title = f"{name} at {nodes:,} nodes ({right:,} of {count:,} right, digest {digest:08x})"
        yield Work(title, partial(solve, circuits), count, "circuits")


PARTS = {
    "train": partial(training, "ds_ec", "float32", 98),
    "bfloat16": partial(training, "ds_ec", "mixed_bfloat16", 98),
    "paper": partial(training, "paper/ds_ec", "float32", 16),
    "tokens": partial(training, "tokens/ds_ec", "float32", 98),
    "draw": drawing,
    "solve": partial(solving, "ds_ec", {128: 256, 32: 4_096, 4_096: 2}),
}

if __name__ == "__main__":
    os.environ["KERAS_BACKEND"] = "jax"
    parts = chosen(PARTS, [word for word in sys.argv[1:] if word != "--tiny"])
    start_as_a_command()
    import jax

    print(f"{jax.devices()[0]} ({jax.devices()[0].device_kind}), JAX {jax.__version__}")
    for part in parts:
        for work in part():
            report(work)
