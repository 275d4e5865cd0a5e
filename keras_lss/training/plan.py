"""What a run will do and what it will take, known before a backend starts or a folder is made."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from keras_lss.errors import InputError, located
from keras_lss.recipe.models import LatentModel
from keras_lss.recipe.settings import BatchUnroll, Recipe, UnrollTable
from keras_lss.runtime.machine import Cluster, refuse_over_memory, visible_gpus
from keras_lss.runtime.shipped import find_model
from keras_lss.spec import ModelSpec, read_allowed_spec
from keras_lss.tasks.base import BaseTask, Dataset
from keras_lss.training.batches import Batches
from keras_lss.training.circuit_batches import ITERATIONS_PAST_DEPTH

_BACKEND_BYTES = 5e8
_COPIES_OF_A_WEIGHT = 5  # With its gradient, the optimiser's state, and a checkpoint's copy.
_FEWEST_TO_SPLIT = 10


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    given: Any  # Examples to train on in place of drawn ones, or `None`.
    cluster: Cluster
    workers: int | None = None  # Processes that draw batches; by default, as the device needs.

    @cached_property
    def split(self) -> tuple[Any, Sequence[object]]:
        """The given examples that are trained on, and those that are held out."""
        settings, task = self.recipe.validation, self.recipe.task.task
        if settings.data:
            with located("validation.data"):
                return self.given, ModelSpec.of(self.recipe).scorable(Path(settings.data))
        if not (
            isinstance(self.given, Dataset)
            and settings.hold_out
            and len(self.given) >= _FEWEST_TO_SPLIT
        ):
            return self.given, []
        held = _held_out(task, self.given, settings.hold_out, settings.seed)
        return tuple([self.given[row] for row in np.flatnonzero(flags)] for flags in (~held, held))  # type: ignore[return-value]

    @cached_property
    def batches(self) -> Batches:
        return Batches(self.recipe, self.split[0])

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
        task = recipe.task.task  # It may be a user's, and fail to import.
        with located("validation.sizes"):
            for size in recipe.validation.sizes:
                spec.check_size(size)
                task.generate(size)
        self._refuse_what_cannot_fit()
        self.batches(0)  # A user's task or faults may fail.
        if fresh and recipe.run.init:
            with located("--init"):
                read_allowed_spec(find_model(recipe.run.init), recipe.imports)

    @property
    def digests(self) -> dict[str, str]:
        """Of the files that the run reads, by which it knows them after they have moved."""
        digests = {"data": self.given.digest} if self.given else {}
        for key, name in (
            ("init", self.recipe.run.init),
            ("validation", self.recipe.validation.data),
        ):
            with suppress(InputError, OSError):  # A run that has finished needs them no more.
                if name and (path := find_model(name) if key == "init" else Path(name)).is_file():
                    digests[key] = hashlib.sha256(path.read_bytes()).hexdigest()
        return digests

    def _refuse_what_cannot_fit(self) -> None:
        """The estimate errs low, so that nothing which fits is refused."""
        weights = _COPIES_OF_A_WEIGHT * self.recipe.model.training_bytes(0)[0]
        for name, stage in self.recipe.stages.items():
            batch = sum(map(self._batch_bytes, stage.examples.values()))
            advice = f"lower the count or the size of the examples in stages.{name}, or the model's"
            refuse_over_memory(_BACKEND_BYTES + weights + batch, "training", advice)

    def _batch_bytes(self, examples: Any) -> float:
        task, model, iterations = self.recipe.task, self.recipe.model, 1
        if isinstance(examples, BatchUnroll):
            size = examples.size or task.size or 1
            shape = self.batches.buckets(examples)[-1].shape if self.given else (size,)
            nodes = prod(shape) if self.given else task.task.positions_at(size)
            iterations = examples.length(shape)
        else:
            nodes = (
                examples.row_length // model.positions_a_node
                if examples.row_length
                else examples.nodes or task.nodes
            )
            if isinstance(examples, UnrollTable) and isinstance(model, LatentModel):
                iterations = (
                    examples.iterations
                    or (examples.max_depth or task.max_depth) + ITERATIONS_PAST_DEPTH
                )
        drawn = (
            examples.count * nodes * 100
            + 4 * nodes * (getattr(examples, "pool", None) or 0) * model.hidden_dim
        )
        iterations = min(iterations, getattr(examples, "gradient_iterations", None) or iterations)
        kept = (
            examples.count
            * (1 if getattr(examples, "remat", None) else iterations)
            * model.training_bytes(nodes)[1]
        )
        return drawn + (0 if visible_gpus() else kept)


def _held_out(task: BaseTask, examples: Dataset, share: float, seed: int) -> np.ndarray:
    """Which to hold out: all of the largest sizes, if that leaves half; else a random share."""
    sizes = np.array([task.size_of(example) for example in examples])
    distinct, counts = np.unique_counts(sizes)
    from_here = counts[::-1].cumsum()[::-1] / len(sizes)  # The share of this size or more.
    if (possible := np.flatnonzero(from_here <= 0.5)).size:
        return sizes >= distinct[possible[np.abs(from_here[possible] - share).argmin()]]
    return np.random.default_rng(seed).permutation(len(sizes)) < share * len(sizes)
