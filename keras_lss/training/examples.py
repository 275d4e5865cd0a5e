"""Training batches. Each is a function of the recipe and the step number alone,
so a resumed run needs no record of where the data stood.
"""

import numpy as np

from keras_lss.circuits.circuit import ABSENT, Batch, Ints
from keras_lss.circuits.exact import correct_step
from keras_lss.circuits.generator import Distribution
from keras_lss.circuits.names import random_names, similar_names
from keras_lss.losses import depth_targets
from keras_lss.models.inputs import renamed_inputs
from keras_lss.recipe.settings import Examples, Recipe, Stage, Task, Unroll

# Past its depth, a circuit needs one iteration for the leaves and one to show a fixed point.
ITERATIONS_PAST_DEPTH = 2

_TRAINING_STREAM = 1  # Keeps these draws apart from those of `generate`, whatever the seeds.


def stage_at(recipe: Recipe, step: int) -> tuple[str, Stage, int]:
    """The stage that `step` (from 0) falls in: its name, its settings and its first step."""
    start = 0
    for name, stage in recipe.stages.items():
        if step < start + stage.steps:
            return name, stage, start
        start += stage.steps
    raise IndexError(f"the recipe has {start} steps")


def training_batch(recipe: Recipe, step: int) -> dict[str, Batch]:
    """The `one_step` and `unroll` examples of this step, whichever its stage has."""
    _, stage, start = stage_at(recipe, step)
    rng = np.random.default_rng(
        np.random.SeedSequence(recipe.seed, spawn_key=(_TRAINING_STREAM, step))
    )
    skew = float(np.interp(step - start, [0, stage.steps], stage.skew))
    return {
        kind: _sample(rng, recipe.task, stage, examples, skew)
        for kind, examples in (("one_step", stage.one_step), ("unroll", stage.unroll))
        if examples
    }


def _sample(
    rng: np.random.Generator, task: Task, stage: Stage, examples: Examples, skew: float
) -> Batch:
    count, max_depth = examples.circuits, examples.max_depth or task.max_depth
    circuits, depths = Distribution(
        task.nodes,
        task.leaves,
        task.modulus,
        task.operators,
        max_depth,
        operand_weights=examples.operand_weights,
        repeats=examples.repeats,
    ).sample(rng, count)

    exponents = rng.uniform(0, skew, count)
    leaves = circuits["literals"][:, : task.leaves]
    leaves[:] = _skewed_values(rng, exponents, task.modulus, task.leaves)

    # The first n nodes of a circuit are a circuit.
    sizes = rng.integers(examples.min_nodes or task.nodes, task.nodes + 1, count)
    padding = np.arange(task.nodes) >= sizes[:, None]
    for array in circuits.values():
        array[padding] = ABSENT
    depth = np.where(padding, 0, depths).max(axis=1)

    start = np.full(depths.shape, task.modulus, np.int32)
    if isinstance(examples, Unroll):
        iterations, bound = depth + ITERATIONS_PAST_DEPTH, max_depth + ITERATIONS_PAST_DEPTH
    else:  # Start from a true state that has something left to compute.
        iterations, bound = np.ones(count), 1
        for _ in range(max_depth):
            start = correct_step(circuits, start, task.modulus)
        done = rng.integers(1, np.maximum(depth, 1) + 1)
        start = depth_targets(start, depths, done[:, None], task.modulus)

    faults = _faults(rng, examples, exponents, task.modulus, (count, bound, task.nodes))
    names = np.where(
        rng.random((count, 1)) < stage.similar_names,
        similar_names(rng, count, task.nodes),
        random_names(rng, count, task.nodes),
    )
    return {
        **circuits,
        **renamed_inputs(circuits, names),
        "start": start,
        "iterations": iterations.astype(np.int32),
        "own_states": np.full(count, isinstance(examples, Unroll) and examples.states == "own"),
        "faults": np.where(padding[:, None], ABSENT, faults),
        "sharpness": rng.uniform(1, stage.max_sharpness, count).astype(np.float32),
    }


def _skewed_values(
    rng: np.random.Generator, exponents: np.ndarray, modulus: int, size: int
) -> Ints:
    """`size` values for each circuit, with p(v) ∝ (v + 1)^−exponent.

    Under uniform values, no two of a node's three operands say anything about its result,
    and learning stalls. A skewed circuit is a small table that can be learned first.
    """
    cumulative = np.cumsum(np.arange(1.0, modulus + 1) ** -exponents[:, None], axis=1)
    draws = rng.random((len(exponents), size)) * cumulative[:, -1:]
    return (draws[..., None] > cumulative[:, None]).sum(axis=-1, dtype=np.int32)


def _faults(
    rng: np.random.Generator,
    examples: Examples,
    exponents: np.ndarray,
    modulus: int,
    shape: tuple[int, int, int],
) -> Ints:
    """[circuits, iterations, nodes]: what to overwrite a node with, or ABSENT.

    A fault may land on any node, filled or not, and may empty it.
    """
    count, iterations, nodes = shape
    symbols = _skewed_values(rng, exponents, modulus, iterations * nodes).reshape(shape)
    symbols[rng.random(shape) < 1 / (modulus + 1)] = modulus
    hit = (rng.random((count, 1, 1)) < examples.faulty) & (rng.random(shape) < examples.fault_rate)
    return np.where(hit, symbols, ABSENT)
