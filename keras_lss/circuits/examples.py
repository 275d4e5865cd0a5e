"""Training batches. Each is a function of the recipe and the step number alone,
so a resumed run needs no record of where the data stood. No backend.
"""

from typing import NamedTuple

import numpy as np

from keras_lss.circuits.baselines.working import circuits_to_fill, token_rows
from keras_lss.circuits.circuit import ABSENT, Batch, Ints
from keras_lss.circuits.generator import Sampler
from keras_lss.circuits.given_circuits import GivenCircuits
from keras_lss.circuits.inputs import renamed_inputs
from keras_lss.circuits.names import SHORT_CAPACITY, random_names, similar_names
from keras_lss.circuits.skew import skewed_values
from keras_lss.core import faults
from keras_lss.recipe.models import ChainOfThoughtModel
from keras_lss.recipe.settings import Examples, Recipe, Stage, Unroll

# Past its depth, a circuit needs one iteration for the leaves and one to show a fixed point.
ITERATIONS_PAST_DEPTH = 2

_TRAINING_STREAM = 1  # Keeps these draws apart from those of `generate`, whatever the seeds.


class _Drawn(NamedTuple):
    circuits: Batch
    depths: Ints  # [count, nodes]
    padding: np.ndarray  # [count, nodes]
    exponents: np.ndarray  # [count]: the skew of each circuit's values.
    max_depth: int


def stage_at(recipe: Recipe, step: int) -> tuple[str, Stage, int]:
    """The stage that `step` (from 0) falls in: its name, its settings and its first step."""
    start = 0
    for name, stage in recipe.stages.items():
        if step < start + stage.steps:
            return name, stage, start
        start += stage.steps
    raise IndexError(f"the recipe has {start} steps")


def training_batch(
    recipe: Recipe, step: int, given: GivenCircuits | None = None
) -> dict[str, Batch]:
    """The `one_step` and `unroll` examples of this step, whichever its stage has.

    The order of the draws from `rng` is part of what a seed means, and must not change.
    """
    _, stage, start = stage_at(recipe, step)
    rng = np.random.default_rng(
        np.random.SeedSequence(recipe.seed, spawn_key=(_TRAINING_STREAM, step))
    )
    done, batch = (step - start) / stage.steps, {}
    for kind, examples in stage.examples.items():
        drawn = _circuits(rng, recipe, examples, np.interp(done, [0, 1], stage.skew), given)
        batch[kind] = _examples(rng, recipe, stage, examples, drawn, done)
        if recipe.model.has_dropout:
            batch[kind]["seed"] = rng.integers(2**30, size=len(drawn.depths), dtype=np.int32)
    for kind, examples in stage.examples.items():
        part = batch[kind]
        part.setdefault("seed", rng.integers(2**30, size=len(part["names"]), dtype=np.int32))
        if isinstance(recipe.model, ChainOfThoughtModel):
            tokens = token_rows(part, recipe.task.task, recipe.model.working, examples)
            batch[kind] = {"tokens": tokens, "seed": part["seed"][: len(tokens)]}
    return batch


def _circuits(
    rng: np.random.Generator,
    recipe: Recipe,
    examples: Examples,
    skew: float,
    given: GivenCircuits | None,
) -> _Drawn:
    task = recipe.task
    nodes, leaves = examples.nodes or task.nodes, examples.leaves or task.leaves
    if given:
        count = circuits_to_fill(examples, given.fewest_nodes)
        circuits, depths = given.sample(rng, count)
        exponents = rng.uniform(0, skew, count)
        return _Drawn(circuits, depths, depths == ABSENT, exponents, task.max_depth)

    count = circuits_to_fill(examples, ((examples.min_nodes or nodes) + nodes) // 2)
    max_depth = examples.max_depth or task.max_depth
    circuits, depths = Sampler(
        nodes,
        leaves,
        task.signature,
        task.operators,
        max_depth,
        operand_weights=examples.operand_weights,
        repeats=examples.repeats,
    ).sample(rng, count)
    exponents = rng.uniform(0, skew, count)
    circuits["literals"][:, :leaves] = skewed_values(rng, exponents, task.modulus, leaves)

    # The first n nodes of a circuit are a circuit.
    sizes = rng.integers(examples.min_nodes or nodes, nodes + 1, count)
    padding = np.arange(nodes) >= sizes[:, None]
    for array in circuits.values():
        array[padding] = ABSENT
    return _Drawn(circuits, depths, padding, exponents, max_depth)


def _examples(
    rng: np.random.Generator,
    recipe: Recipe,
    stage: Stage,
    examples: Examples,
    drawn: _Drawn,
    done: float,
) -> Batch:
    """`done` is the share of the stage that has passed."""
    circuits, depths, padding, exponents, max_depth = drawn
    task, (count, nodes) = recipe.task.task, padding.shape
    answers = empty = np.full(padding.shape, task.modulus, np.int32)
    for _ in range(max_depth + 1):
        answers = task.correct_step(circuits, answers)

    # These are the same for every circuit, so that each device's share of a batch has them.
    shared: dict[str, float] = {"own_states": 0, "iterations": 1}
    start, bound, past = empty, 1, np.zeros((count, 1), int)  # `past` iterations led to `start`.
    if isinstance(examples, Unroll):
        bound = examples.iterations or max_depth + ITERATIONS_PAST_DEPTH
        shared["iterations"] = (
            examples.iterations or int(depths[~padding].max()) + ITERATIONS_PAST_DEPTH
        )
        shared["own_states"] = int(examples.states == "own")  # MirroredStrategy refuses booleans.
        if examples.state_gradient != 1:
            shared["state_gradient"] = examples.state_gradient
        if examples.state_noise:
            shared["state_noise"] = examples.state_noise
    elif recipe.loss.sees_depths:  # A true state that has something left to compute.
        past = rng.integers(1, np.maximum(np.where(padding, 0, depths).max(axis=1), 1) + 1)[:, None]
        start = np.where(depths < past, answers, empty)
    else:  # The leaves show their literals.
        start = task.correct_step(circuits, empty)
    shared["alpha"] = float(np.interp(done, [0, 1], examples.alpha))
    shared["recomputes"] = int(examples.faults == "anywhere")

    if examples.faults == "anywhere":
        hits = faults.anywhere(rng, examples, exponents, task.modulus, (count, bound, nodes))
    else:
        latest = depths[:, None] == (past + np.arange(bound) - 1)[..., None]
        hits = faults.on_the_latest(rng, examples, task.modulus, latest)

    capacity = recipe.model.name_capacity
    names = np.where(
        rng.random((count, 1)) < stage.similar_names,
        similar_names(rng, count, nodes, capacity if stage.similar_names else SHORT_CAPACITY),
        random_names(rng, count, nodes, capacity),
    )
    return {
        **circuits,
        **renamed_inputs(circuits, names),
        "answers": answers,
        "start": start,
        "faults": np.where(padding[:, None], ABSENT, hits),
        "sharpness": np.asarray(rng.uniform(1, stage.max_sharpness, count), np.float32),
        **{
            key: np.full(count, value, np.int32 if isinstance(value, int) else np.float32)
            for key, value in shared.items()
        },
    }
