"""What a run will do and what it will take, known before a backend starts or a folder is made."""

import hashlib
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from keras_lss.core.spec import ModelSpec, read_allowed_spec
from keras_lss.core.task import Batch
from keras_lss.errors import InputError, located
from keras_lss.recipe.models import LatentModel
from keras_lss.recipe.settings import Recipe
from keras_lss.runtime.machine import Cluster, refuse_over_memory, visible_gpus
from keras_lss.runtime.shipped import find_model

_TRAINING_STREAM = 1  # Keeps these draws apart from those of `generate`, whatever the seeds.
_SAMPLED_STEPS = 16
_BACKEND_BYTES = 5e8
_COPIES_OF_A_WEIGHT = 5  # With its gradient, the optimiser's state, and a checkpoint's copy.


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    given: Any  # Examples to train on in place of drawn ones, or `None`.
    cluster: Cluster
    workers: int | None = None  # Processes that draw batches; by default, as the device needs.

    def check(self, fresh: bool) -> None:
        """`fresh` says that the run has no checkpoint yet."""
        recipe = self.recipe
        for key, examples in recipe.all_examples():
            if examples.count % self.cluster.replicas:
                count = "circuits" if hasattr(examples, "circuits") else "batch"
                raise InputError(
                    f"{key}.{count} is {examples.count}, which does not split evenly over "
                    f"{self.cluster.replicas} devices; change it with --set"
                )
        spec = ModelSpec.of(recipe)
        task = spec.task  # It may be a user's, and fail to import.
        with located("validation.sizes"):
            for size in recipe.validation.sizes:
                spec.check_size(size)
                task.generate(size)
        held_out(recipe)
        refuse_what_cannot_fit(recipe, self.given)
        training_batch(recipe, 0, self.given)  # A user's task or faults may fail.
        if fresh and recipe.run.init:
            with located("--init"):
                read_allowed_spec(find_model(recipe.run.init), recipe.imports)

    @property
    def digests(self) -> dict[str, str]:
        """Of the data and the first weights, by which a run knows them after they have moved."""
        digests = {"data": self.given.digest} if self.given else {}
        try:
            first = find_model(self.recipe.run.init).read_bytes() if self.recipe.run.init else None
        except (InputError, OSError):  # A run that has begun needs it no more.
            first = None
        return digests | ({"init": hashlib.sha256(first).hexdigest()} if first else {})


def training_batch(recipe: Recipe, step: int, given: Any = None) -> dict[str, Batch]:
    """A function of the step's number alone, so a resumed run needs no record of its data."""
    _, stage, start = recipe.stage_at(step)
    seed = np.random.SeedSequence(recipe.seed, spawn_key=(_TRAINING_STREAM, step))
    done = (step - start) / stage.steps
    batch = recipe.task.training_batch(np.random.default_rng(seed), recipe, stage, done, given)
    # By `rows`, a replica finds its share of a pool.
    return {k: x | {"rows": np.arange(len(x["seed"]), dtype=np.int32)} for k, x in batch.items()}


def held_out(recipe: Recipe) -> list[Any]:
    """The examples of `validation.data`, checked."""
    if not recipe.validation.data:
        return []
    with located("validation.data"):
        return ModelSpec.of(recipe).scorable(Path(recipe.validation.data))


def refuse_what_cannot_fit(recipe: Recipe, given: Any = None) -> None:
    """The estimate errs low, so that nothing which fits is refused."""
    on_host = not visible_gpus()
    weights = 4 * _COPIES_OF_A_WEIGHT * recipe.model.workload.weights
    for name, stage in recipe.stages.items():
        batch = sum(
            recipe.task.batch_bytes(recipe, e, given, on_host) for e in stage.examples.values()
        )
        advice = (
            f"lower the circuits or the batch of stages.{name}, or their size, or the model's sizes"
        )
        refuse_over_memory(_BACKEND_BYTES + weights + batch, "training", advice)


def step_flops(recipe: Recipe, parameters: int, step: int, given: Any = None) -> int:
    """Every weight once for each position, and attention's two products; not the optimiser.

    A multiply-add is two operations, and a backward pass costs two forward ones.
    """
    model, work, total = recipe.model, recipe.model.workload, 0
    for kind, part in training_batch(recipe, step, given).items():
        rows, *shape = part["tokens" if "tokens" in part else "answers"].shape
        positions = shape[0] - 1 if "tokens" in part else prod(shape) * model.positions_a_node
        forward = int(part["iterations"][0]) if isinstance(model, LatentModel) else 1
        examples = recipe.stage_at(step)[1].examples[kind]
        last = getattr(examples, "gradient_iterations", None)
        updated = 2 * prod(shape) if getattr(examples, "sample_tokens", None) else positions
        passes = rows * (forward + 2 * min(forward, last or forward)) * work.passes
        total += 2 * passes * updated * (parameters + positions * work.attended)
    return total


def training_flops(recipe: Recipe, parameters: int, given: Any = None) -> float:
    """An unroll's length varies, so this samples each stage's steps."""
    total, start = 0.0, 0
    for stage in recipe.stages.values():
        steps = range(start, start + min(stage.steps, _SAMPLED_STEPS))
        total += stage.steps * np.mean([step_flops(recipe, parameters, s, given) for s in steps])
        start += stage.steps
    return float(total)
