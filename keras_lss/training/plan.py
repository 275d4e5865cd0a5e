"""What a run will do and what it will take, known before a backend starts or a folder is made."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import compress
from math import prod
from pathlib import Path
from typing import cast

import numpy as np

from keras_lss.errors import InputError, located
from keras_lss.recipe.models import LatentModel
from keras_lss.recipe.settings import BatchUnroll, CircuitExamples, Recipe, UnrollTable
from keras_lss.recipe.tasks import CircuitTable
from keras_lss.runtime.machine import Cluster, refuse_over_memory, visible_gpus
from keras_lss.runtime.shipped import find_model
from keras_lss.spec import ModelSpec
from keras_lss.storage import read_allowed_spec
from keras_lss.tasks.base import Dataset
from keras_lss.training.batches import Batches
from keras_lss.training.circuit_batches import ITERATIONS_PAST_DEPTH
from keras_lss.training.run_folder import RunFolder

_BACKEND_BYTES = 5e8
_COPIES_OF_A_WEIGHT = 5  # With its gradient, the optimiser's state, and a checkpoint's copy.
_FEWEST_TO_SPLIT = 10


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    given: Dataset | None  # Examples to train on in place of drawn ones.
    out: Path
    cluster: Cluster
    workers: int | None = None  # Processes that draw batches; by default, as the device needs.
    tries_left: int | None = None  # After this one, if it is one of several tries.
    # Runs that are alike up to their last stage keep the checkpoint of that moment here. The first
    # to get there writes it, and the others start from it.
    shared_start: Path | None = None

    def __getstate__(self) -> dict[str, object]:
        """What is cached holds the task, which need not pickle."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def folder(self) -> RunFolder:
        return RunFolder(self.out, self.recipe, self._digests())

    @cached_property
    def split(self) -> tuple[Dataset | None, Sequence[object]]:
        """The given examples that are trained on, and those that are held out."""
        if path := self.recipe.validation.data:
            with located("validation.data"):
                return self.given, ModelSpec.of(self.recipe).scorable(Path(path))
        return held_out(self.recipe, self.given)

    @cached_property
    def batches(self) -> Batches:
        return Batches(self.recipe, self.split[0])

    def check(self, reads_init: bool = True) -> None:
        """Refuse now whatever would stop the run later."""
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
        if reads_init and recipe.run.init and not self.folder.checkpoint.exists():
            with located("--init"):
                read_allowed_spec(find_model(recipe.run.init), recipe.imports)

    def _digests(self) -> dict[str, str]:
        """Of the files that the run reads, by which it knows them after they have moved."""
        digests = {"data": self.given.digest} if self.given else {}
        files = {"init": self.recipe.run.init, "validation": self.recipe.validation.data}
        for key, name in files.items():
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

    def _batch_bytes(self, examples: BatchUnroll | CircuitExamples) -> float:
        task, model, iterations = self.recipe.task, self.recipe.model, 1
        if isinstance(examples, BatchUnroll):
            size = examples.size or task.size or 1
            shape = self.batches.buckets(examples)[-1].shape if self.given else (size,)
            nodes = prod(shape) if self.given else size ** len(task.task.position_axes)
            iterations = examples.length(shape)
        else:
            row, task = examples.row_length or examples.tokens or 0, cast(CircuitTable, task)
            nodes = row // model.positions_a_node or examples.nodes or task.nodes
            if isinstance(examples, UnrollTable) and isinstance(model, LatentModel):
                depth = examples.max_depth or task.max_depth
                iterations = examples.iterations or depth + ITERATIONS_PAST_DEPTH
        keys = defaultdict(int, examples.model_dump(exclude_none=True))
        drawn = nodes * (100 * examples.count + 4 * keys["pool"] * model.hidden_dim)
        kept = 1 if keys["remat"] else min(iterations, keys["gradient_iterations"] or iterations)
        return drawn + (not visible_gpus()) * examples.count * kept * model.training_bytes(nodes)[1]


def held_out(recipe: Recipe, given: Dataset | None) -> tuple[Dataset | None, list[object]]:
    """Hold out all of the largest sizes, if that leaves half; else a random share."""
    share, seed = recipe.validation.hold_out, recipe.validation.seed
    if not (given and given.validates and share and len(given) >= _FEWEST_TO_SPLIT):
        return given, []
    sizes = np.array([*map(recipe.task.task.size_of, given)])
    distinct, counts = np.unique_counts(sizes)
    from_here = counts[::-1].cumsum()[::-1] / len(sizes)  # The share of this size or more.
    if (possible := np.flatnonzero(from_here <= 0.5)).size:
        held = sizes >= distinct[possible[np.abs(from_here[possible] - share).argmin()]]
    else:
        held = np.random.default_rng(seed).permutation(len(sizes)) < share * len(sizes)
    (trained := copy(given)).examples = [*compress(given, ~held)]
    return trained, [*compress(given, held)]
