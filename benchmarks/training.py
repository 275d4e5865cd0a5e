"""The speed of a recipe's steps under both backends, beside this machine's matmul.

python benchmarks/training.py [--recipe ds_ec] [--steps 100] [--rounds 2]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from timeit import timeit
from typing import Any

import numpy as np
from measuring import start_as_a_command

from keras_lss.recipe.loading import load_recipe
from keras_lss.training.plan import step_flops, training_batch

MATRIX = 2_048


def seconds(work: Callable[[], object]) -> float:
    return timeit(work, number=1)


def bare_steps(trainer: Any) -> Callable[[list[Any]], object]:
    """The compiled step alone, on batches that are already tensors."""
    import keras

    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        step = tf.function(trainer.train_step, jit_compile=True)
        return lambda batches: [float(step((batch,))["loss"]) for batch in batches]

    import jax

    step = jax.jit(trainer.train_step, donate_argnums=0)
    groups = (trainer.trainable_variables, [], trainer.optimizer.variables, [])

    def run(batches: list[Any]) -> None:
        state = tuple([variable.value.copy() for variable in group] for group in groups)
        for batch in batches:
            _, state = step(state, (batch,))
        jax.block_until_ready(state)

    return run


def measure(options: argparse.Namespace) -> dict[str, float]:
    """Means for one step of the whole recipe: each stage counts by its length."""
    start_as_a_command()
    import keras

    from keras_lss.training.callbacks import Progress
    from keras_lss.training.fitting import fit_steps, make_trainer

    recipe = load_recipe(options.recipe)
    trainer, start = make_trainer(recipe), 0
    means = dict.fromkeys(("bare", "fit", "flops"), 0.0)
    for stage in recipe.stages.values():
        steps, weight = range(start, start + options.steps), stage.steps / recipe.steps
        batches = [
            keras.tree.map_structure(keras.ops.convert_to_tensor, training_batch(recipe, step))
            for step in steps
        ]
        bare = bare_steps(trainer)
        bare(batches[:2])  # These two compile.
        fit_steps(trainer, recipe, steps[:2])
        ways = {
            "bare": partial(bare, batches),
            "fit": partial(fit_steps, trainer, recipe, steps, Progress(0, recipe.steps)),
        }
        # They take turns, so that a busy moment falls on both.
        rounds = [{way: seconds(run) for way, run in ways.items()} for _ in range(options.rounds)]
        for way in ways:
            means[way] += weight * statistics.median(r[way] for r in rounds) / len(steps)
        parameters = trainer.solver.count_params()
        means["flops"] += weight * statistics.mean(step_flops(recipe, parameters, s) for s in steps)
        start += stage.steps
    return means


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipe", default="ds_ec")
    parser.add_argument("--steps", type=int, default=100, help="ds_ec takes 100 in each fit.")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--measure", action="store_true", help="This backend alone, as JSON.")
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options)))
        return

    matrix = np.ones((MATRIX, MATRIX), np.float32)
    peak = 2 * MATRIX**3 / min(seconds(lambda: matrix @ matrix) for _ in range(8))
    print(f"NumPy's float32 matmul of {MATRIX:,}²: {peak / 1e9:.1f} GFLOP/s", flush=True)
    fits = []
    for backend in ("jax", "tensorflow"):
        command = [sys.executable, *sys.argv, "--measure"]
        environment = os.environ | {"KERAS_BACKEND": backend}
        output = subprocess.run(command, env=environment, capture_output=True, check=True).stdout
        bare, fit, flops = json.loads(output).values()
        fits.append(fit)
        print(
            f"{backend:<11}bare step {1000 * bare:.1f} ms, fit {1000 * fit:.1f} ms "
            f"({fit / bare:.2f}×), {flops / fit / 1e9:.1f} GFLOP/s "
            f"({flops / fit / peak:.0%} of matmul)",
            flush=True,
        )
    print(f"slower backend against faster: {max(fits) / min(fits):.2f}×")


if __name__ == "__main__":
    main()
