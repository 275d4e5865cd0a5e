"""What training takes, in floating-point operations and in memory. No backend.

A multiply-add is two operations, and a backward pass costs two forward ones. The count has every
weight once for each position, and attention's two products. It leaves out the optimiser.
"""

import numpy as np

from keras_lss.circuits.baselines.working import circuits_to_fill
from keras_lss.circuits.examples import ITERATIONS_PAST_DEPTH, training_batch
from keras_lss.recipe.models import LatentModel, ModelTable
from keras_lss.recipe.settings import Examples, Recipe, Unroll
from keras_lss.runtime.machine import refuse_over_memory, visible_gpus

_SAMPLED_STEPS = 16
_BACKEND_BYTES = 5e8
_COPIES_OF_A_WEIGHT = 5  # With its gradient, the optimiser's state, and a checkpoint's copy.


def forward_flops(model: ModelTable, parameters: int, positions: int) -> int:
    """For one row: one iteration of a latent model, or the whole pass of a baseline."""
    work = model.workload
    return 2 * positions * (parameters + positions * work.attended) * work.passes


def step_flops(recipe: Recipe, parameters: int, step: int) -> int:
    model, total = recipe.model, 0
    for part in training_batch(recipe, step).values():
        rows, length = part["tokens" if "tokens" in part else "names"].shape
        positions = length - 1 if "tokens" in part else length * model.positions_a_node
        passes = int(part["iterations"].sum()) if isinstance(model, LatentModel) else rows
        total += 3 * passes * forward_flops(model, parameters, positions)
    return total


def training_flops(recipe: Recipe, parameters: int) -> float:
    """An unroll's length varies, so this samples each stage's steps."""
    total, start = 0.0, 0
    for stage in recipe.stages.values():
        steps = range(start, start + min(stage.steps, _SAMPLED_STEPS))
        total += stage.steps * float(np.mean([step_flops(recipe, parameters, s) for s in steps]))
        start += stage.steps
    return total


def refuse_what_cannot_fit(recipe: Recipe) -> None:
    """The estimate errs low, so that nothing which fits is refused."""
    on_host = not visible_gpus()
    weights = 4 * _COPIES_OF_A_WEIGHT * recipe.model.workload.weights
    for name, stage in recipe.stages.items():
        batch = sum(_batch_bytes(recipe, e, on_host) for e in stage.examples.values())
        advice = f"lower the circuits or the nodes of stages.{name}, or the model's sizes"
        refuse_over_memory(_BACKEND_BYTES + weights + batch, "training", advice)


def _batch_bytes(recipe: Recipe, examples: Examples, with_activations: bool) -> float:
    model, work, nodes = recipe.model, recipe.model.workload, examples.nodes or recipe.task.nodes
    iterations = 1
    if isinstance(examples, Unroll) and isinstance(model, LatentModel):
        depth = examples.max_depth or recipe.task.max_depth
        iterations = examples.iterations or depth + ITERATIONS_PAST_DEPTH
    drawn = circuits_to_fill(examples, nodes) * nodes * (100 + iterations * recipe.task.modulus)
    positions = examples.row_length or nodes * model.positions_a_node
    kept = iterations * positions * (work.activations + work.heads * positions)
    return drawn + with_activations * 4 * examples.circuits * kept
