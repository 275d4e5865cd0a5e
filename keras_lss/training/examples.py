"""Training batches. Each is a function of the recipe and the step number alone,
so a resumed run needs no record of where the data stood.
"""

import numpy as np

from keras_lss.circuits.circuit import ABSENT, Batch, Ints
from keras_lss.circuits.exact import correct_step, depth_targets
from keras_lss.circuits.generator import Distribution
from keras_lss.circuits.names import random_names, similar_names
from keras_lss.models.inputs import renamed_inputs
from keras_lss.recipe.settings import Examples, Recipe, Stage, Unroll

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
    done = (step - start) / stage.steps
    return {
        kind: _sample(rng, recipe, stage, examples, done)
        for kind, examples in stage.examples.items()
    }


def _sample(
    rng: np.random.Generator, recipe: Recipe, stage: Stage, examples: Examples, done: float
) -> Batch:
    """`done` is the share of the stage that has passed."""
    task, count = recipe.task, examples.circuits
    max_depth = examples.max_depth or task.max_depth
    circuits, depths = Distribution(
        task.nodes,
        task.leaves,
        task.modulus,
        task.operators,
        max_depth,
        operand_weights=examples.operand_weights,
        repeats=examples.repeats,
    ).sample(rng, count)

    exponents = rng.uniform(0, np.interp(done, [0, 1], stage.skew), count)
    leaves = circuits["literals"][:, : task.leaves]
    leaves[:] = _skewed_values(rng, exponents, task.modulus, task.leaves)

    # The first n nodes of a circuit are a circuit.
    sizes = rng.integers(examples.min_nodes or task.nodes, task.nodes + 1, count)
    padding = np.arange(task.nodes) >= sizes[:, None]
    for array in circuits.values():
        array[padding] = ABSENT

    answers = empty = np.full(padding.shape, task.modulus, np.int32)
    for _ in range(max_depth + 1):
        answers = correct_step(circuits, answers, task.modulus)

    own_states, state_gradient = False, 1.0
    if isinstance(examples, Unroll):
        own_states, state_gradient = examples.states == "own", examples.state_gradient
        start, bound = empty, examples.iterations or max_depth + ITERATIONS_PAST_DEPTH
        iterations = examples.iterations or depths[~padding].max() + ITERATIONS_PAST_DEPTH
    elif recipe.loss.kind == "self_scheduled":  # The leaves show their literals; no depths.
        start, bound, iterations = correct_step(circuits, empty, task.modulus), 1, 1
    else:  # A true state that has something left to compute.
        steps = rng.integers(1, np.maximum(np.where(padding, 0, depths).max(axis=1), 1) + 1)
        start, bound, iterations = (
            depth_targets(answers, depths, steps[:, None], task.modulus),
            1,
            1,
        )

    faults = _faults(rng, examples, exponents, task.modulus, (count, bound, task.nodes))
    names = np.where(
        rng.random((count, 1)) < stage.similar_names,
        similar_names(rng, count, task.nodes),
        random_names(rng, count, task.nodes, recipe.model.name_capacity),
    )
    batch = {
        **circuits,
        **renamed_inputs(circuits, names),
        "answers": answers,
        "start": start,
        "faults": np.where(padding[:, None], ABSENT, faults),
        "sharpness": rng.uniform(1, stage.max_sharpness, count).astype(np.float32),
        # These are the same for every circuit, so that each device's share of a batch has them.
        "iterations": np.full(count, iterations, np.int32),
        "own_states": np.full(count, own_states, np.int32),  # MirroredStrategy refuses booleans.
        "state_gradient": np.full(count, state_gradient, np.float32),
        "alpha": np.full(count, np.interp(done, [0, 1], examples.alpha), np.float32),
    }
    if recipe.model.dropout:
        batch["seed"] = rng.integers(2**30, size=count, dtype=np.int32)
    return batch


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
