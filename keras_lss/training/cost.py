"""How many floating-point operations training takes. No backend.

A multiply-add is two, and a backward pass costs two forward ones. This counts every weight
once for each position, and attention's two products. It leaves out the optimiser.
"""

import numpy as np

from keras_lss.circuits.tokens import EQUATION_TOKENS, THOUGHT_TOKENS
from keras_lss.recipe.architecture import Architecture
from keras_lss.recipe.settings import Recipe
from keras_lss.training.examples import training_batch

_SAMPLED_STEPS = 16


def forward_flops(model: Architecture, parameters: int, nodes: int) -> int:
    """For one circuit: one iteration of a latent model, or the whole pass of a baseline."""
    tokens = EQUATION_TOKENS + (THOUGHT_TOKENS if model.kind == "cot" else 0)
    positions = nodes * (tokens if model.layout == "tokens" else 1)
    if model.block:
        attended = 0  # Unknown.
    elif model.kind == "latent" and model.layout == "nodes":
        attended = model.num_heads * (model.key_dim + model.value_dim)
    else:
        attended = model.num_layers * 2 * model.hidden_dim
    return 2 * positions * (parameters + positions * attended) * model.num_repeats


def step_flops(recipe: Recipe, parameters: int, step: int) -> int:
    passes = sum(
        int(part["iterations"].sum()) if recipe.model.kind == "latent" else len(part["names"])
        for part in training_batch(recipe, step).values()
    )
    return 3 * passes * forward_flops(recipe.model, parameters, recipe.task.nodes)


def training_flops(recipe: Recipe, parameters: int) -> float:
    """An unroll's length varies, so this samples each stage's steps."""
    total, start = 0.0, 0
    for stage in recipe.stages.values():
        steps = range(start, start + min(stage.steps, _SAMPLED_STEPS))
        total += stage.steps * float(np.mean([step_flops(recipe, parameters, s) for s in steps]))
        start += stage.steps
    return total
