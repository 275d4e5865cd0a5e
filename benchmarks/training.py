"""The speed of a recipe's steps beside this machine's matmul, under the backend that is set.

    python benchmarks/training.py [RECIPE]

Steps go through `fit`, with the drawing of their batches. Times are CPU times, so use one core.
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from measuring import start_as_a_command

from keras_lss.recipe.loading import load_recipe
from keras_lss.training.plan import step_flops
from keras_lss.training.plan import training_batch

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


def main(name: str = "ds_ec") -> None:
    start_as_a_command()
    from keras_lss.training.run import fit_steps
    from keras_lss.training.fitting import make_trainer

    matrix = np.ones((MATRIX, MATRIX), np.float32)
    peak = 2 * MATRIX**3 / seconds(lambda: matrix @ matrix)
    print(f"NumPy's float32 matmul: {peak / 1e9:.0f} GFLOP/s")

    recipe, start = load_recipe(name), 0
    trainer = make_trainer(recipe)
    parameters = trainer.solver.count_params()
    for stage, settings in recipe.stages.items():
        steps = range(start, start + min(STEPS, settings.steps))
        step = seconds(partial(fit_steps, trainer, recipe, steps)) / len(steps)
        drawing = seconds(partial(training_batch, recipe, start))
        rate = statistics.mean(step_flops(recipe, parameters, s) for s in steps) / step
        print(
            f"{stage}: {1000 * step:.1f} ms a step, of which {1000 * drawing:.1f} draw the batch; "
            f"{rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%} of matmul"
        )
        start += settings.steps


if __name__ == "__main__":
    main(*sys.argv[1:])
