"""The [task] table that names a task's class, and trains it by `core/curriculum.py`."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from keras_lss.core import curriculum
from keras_lss.core.task import BaseTask, Batch
from keras_lss.errors import located
from keras_lss.recipe.registry import TASKS, task_class
from keras_lss.recipe.settings import Recipe, TaskTable, UnrollStage
from keras_lss.recipe.table import Options, Size, named_part
from keras_lss.runtime.importing import construct
from keras_lss.tasks.arrays import FUNCTIONS, function_task


class ClassTable(TaskTable):
    kind: Annotated[str, named_part(*TASKS)]
    size: Size | None = None  # Of the training examples: a length, a grid's side, a graph's nodes.
    options: Options = None  # The class's arguments.

    @cached_property
    def task(self) -> BaseTask:
        with located(f"task.kind {self.kind}"):
            drawn = self.imports and function_task(self.kind, self.size, self.options or {})
            task = drawn or construct(task_class(self.kind) or self.kind, self.options, BaseTask)
            task.check_settings()
        return task

    @property
    def given_only(self) -> bool:
        return getattr(task_class(self.kind), "given_only", False)

    @property
    def validation_sizes(self) -> list[int]:
        return [self.size] if self.size and not self.given_only else []

    @property
    def description(self) -> tuple[str, object]:
        return f"{self.kind} {self.options or ''}".strip(), None

    def config(self) -> dict[str, Any]:
        keys = self.model_dump(mode="json", exclude_none=True)
        if self.kind in FUNCTIONS:  # So that the model opens without the function.
            keys |= {key: getattr(self.task, key) for key in ("kind", "options")}
        return {"task": keys}

    def check(self, recipe: Recipe) -> None:
        if not (self.size or self.given_only or recipe.run.data):
            raise ValueError("task.size is missing: the length, or the side, of training examples")
        for key, examples in recipe.all_examples():
            if examples.size and examples.size > (self.size or examples.size):
                raise ValueError(f"{key}.size exceeds task.size")

    def read_data(self, path: Path, spec: Any) -> curriculum.Dataset:
        if self.given_only:
            return task_class(self.kind).load(path, **self.options or {})
        examples = list(spec.read(path))
        with located(path):
            return self.task.dataset_of(examples)

    def take_data(self, settings: dict[str, Any], task_keys: Any) -> None:
        keys = ("kind", "size", "options") if self.given_only else ("size",)
        settings["task"] |= {key: task_keys[key] for key in keys if key in task_keys}

    def training_batch(
        self, rng: np.random.Generator, recipe: Recipe, stage: Any, done: float, given: Any
    ) -> dict[str, Batch]:
        bucket = curriculum.choose(self._buckets(stage, given), rng, stage.unroll.grow, done)
        return {"unroll": curriculum.batch_from(bucket, rng, recipe, stage, done)}

    def unroll_samples(self, recipe: Recipe, stage: Any, given: Any) -> list[Batch]:
        rng, buckets = np.random.default_rng(0), self._buckets(stage, given)
        return [curriculum.batch_from(bucket, rng, recipe, stage, 0.0) for bucket in buckets]

    def _buckets(self, stage: UnrollStage, given: Any) -> Sequence[curriculum.Bucket]:
        if given:
            return given.buckets(self.task)
        largest = stage.unroll.size or self.size or 1
        ends = min(stage.unroll.min_size or largest, largest), largest
        if ends not in self._drawn_buckets:
            self._drawn_buckets[ends] = curriculum.drawn_buckets(self.task, *ends)
        return self._drawn_buckets[ends]

    @cached_property
    def _drawn_buckets(self) -> dict[tuple[int, int], list[curriculum.Bucket]]:
        """They are kept, since finding a shape takes a draw."""
        return {}

    def batch_bytes(self, recipe: Recipe, examples: Any, given: Any, on_host: bool) -> float:
        model, size = recipe.model, examples.size or self.size or 1
        shape = given.buckets(self.task)[-1].shape if given else None
        cells = int(np.prod(shape or self.task.positions_at(size)))
        iterations = examples.length(shape or (size,))
        iterations = min(iterations, examples.gradient_iterations or iterations)
        work = model.workload
        kept = on_host * examples.batch * iterations * (work.activations + work.heads * cells)
        return 4 * cells * (kept + (examples.pool or 0) * model.hidden_dim)
