"""The speed of a recipe's steps beside this machine's matmul, under the backend that is set.

    python benchmarks/training.py [RECIPE]

Steps go through `fit`, with the drawing of their batches. Times are CPU times, so use one core.
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np
from measuring import start_as_a_command

from keras_lss.training.api import plan_run

MATRIX = 1_024
STEPS = 25
ROUNDS = 3


def seconds(work: Callable[[], object]) -> float:
    """The median of a few rounds, after one that may compile."""
    times = []
    for _ in range(1 + ROUNDS):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return statistics.median(times[1:])


def step_flops(model: Any, batch: Any) -> int:
    """Every weight once for each position and iteration, without attention or the optimiser.

    A multiply-add is two operations, and a backward pass costs two forward ones.
    """
    total = 0
    for x, y, unroll in model.parts_of(*batch):
        rows, *shape = y["values"].shape
        forward = int(y["iterations"][0]) if "iterations" in y else unroll.length(shape)
        passes = forward + 2 * min(forward, unroll.gradient_iterations or forward)
        total += 2 * passes * prod(model.state_shape(x, (rows, *shape))[:-1]) * model.count_params()
    return total


def main(name: str = "ds_ec") -> None:
    start_as_a_command()
    from keras_lss.training.run import compiled_model, fit_steps, prefetcher

    matrix = np.ones((MATRIX, MATRIX), np.float32)
    peak = 2 * MATRIX**3 / seconds(lambda: matrix @ matrix)
    print(f"NumPy's float32 matmul: {peak / 1e9:.0f} GFLOP/s")

    recipe, start = (plan := plan_run(name)).recipe, 0
    model, ahead = compiled_model(plan.batches), prefetcher(plan)
    for stage, settings in recipe.stages.items():
        steps = range(start, start + min(STEPS, settings.steps))
        step = seconds(partial(fit_steps, model, recipe, steps, ahead)) / len(steps)
        drawing = seconds(partial(plan.batches, start))
        rate = statistics.mean(step_flops(model, plan.batches(s)) for s in steps) / step
        print(
            f"{stage}: {1000 * step:.1f} ms a step, of which {1000 * drawing:.1f} draw the batch; "
            f"{rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%} of matmul"
        )
        start += settings.steps


if __name__ == "__main__":
    main(*sys.argv[1:])
