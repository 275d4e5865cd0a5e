"""A recipe for a task on sequences or grids."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from keras_lss import compat
from keras_lss.core.spec import ModelSpec
from keras_lss.errors import InputError, located
from keras_lss.recipe.models import LatentModel, Layers, MlpWidth, Workload
from keras_lss.recipe.settings import Recipe, Stage, TaskTable, Unroll
from keras_lss.recipe.table import Options, Positive, Size, is_import_path, named_part, validate
from keras_lss.runtime.importing import construct
from keras_lss.tasks.arrays import ArrayTask
from keras_lss.tasks.task import AXES, Task

TASKS = {
    "arrays": "keras_lss.tasks.arrays.Arrays",
    "maze": "keras_lss.tasks.grids.maze.Maze",
    "shortest_path": "keras_lss.tasks.grids.shortest_path.ShortestPath",
    "sudoku": "keras_lss.tasks.grids.sudoku.Sudoku",
}


class ArrayTaskTable(TaskTable):
    kind: Annotated[str, named_part("circuits", *TASKS)]
    size: Size | None = None  # Of the training examples: a length, or the side of a grid.
    options: Options = None

    @cached_property
    def task(self) -> Task:
        with located(f"task.kind {self.kind}"):
            task = construct(TASKS.get(self.kind, self.kind), self.options, Task)
            for key in ("symbols", "input_symbols"):
                if not (type(count := getattr(task, key, None)) is int and count > 0):
                    raise InputError(f"must set {key} to a whole number from 1, not {count!r}")
            if task.positions not in AXES:
                raise InputError(f"positions is 'sequence' or 'grid', not {task.positions!r}")
        return task

    def config(self) -> dict[str, Any]:
        return {"task": self.model_dump(mode="json", exclude_none=True)}


class ArrayModel(LatentModel):
    @model_validator(mode="after")
    def _the_input_is_kept(self) -> Self:
        self.refuse_to_forget()
        return self


class LocalModel(ArrayModel):
    title = "the local block"
    block_class = "keras_lss.blocks.local.LocalBlock"

    block: Literal["local"] = "local"
    num_layers: Layers = 2  # Also how many positions news can travel in an iteration.
    message_dim: MlpWidth = 16
    mlp_dim: MlpWidth = 64

    @property
    def workload(self) -> Workload:
        heard = self.hidden_dim + 4 * self.message_dim
        weights = self.hidden_dim * (self.message_dim + self.mlp_dim) + 2 * heard * self.mlp_dim
        kept = 2 * self.hidden_dim + heard + 4 * self.mlp_dim
        return Workload(self.num_layers * weights, self.num_layers * kept)

    @property
    def is_finite(self) -> bool:
        """With more layers, neighbourhoods are so large that the plain loop costs less."""
        return (self.anchor, self.stopping_name) == (
            "argmax",
            "fixed_point",
        ) and self.num_layers < 3

    def solving_bytes(self, nodes: int) -> int:
        return 50 * nodes if self.is_finite else super().solving_bytes(nodes)


class CandidateModel(ArrayModel):
    title = "the candidates block"
    block_class = "keras_lss.blocks.candidates.CandidateBlock"

    block: Literal["candidates"] = "candidates"
    message_dim: MlpWidth = 4
    mlp_dim: MlpWidth = 48
    nudge: Annotated[float, Field(ge=0)] = 0.4  # The height of the waves on the scores.
    nudge_period: Positive = 128
    confidence: Annotated[float, Field(gt=0, lt=1)] = 0.9  # A cell that is less sure stays empty.

    @property
    def workload(self) -> Workload:
        width = self.hidden_dim // 9
        heard = width + 4 * self.message_dim
        weights = width * (self.message_dim + self.mlp_dim) + 2 * heard * self.mlp_dim
        return Workload(weights, 9 * (3 * heard + 4 * self.mlp_dim), passes=9)

    @model_validator(mode="after")
    def _suits_the_block(self) -> Self:
        if self.hidden_dim % 9:
            raise ValueError("hidden_dim must be a multiple of 9: a share for each digit")
        if not self.recall:
            raise ValueError(f"{self.title} needs recall: it reads the clues at every iteration")
        return self


class OwnBlockModel(ArrayModel):
    title = "a block of your own"

    block: str
    block_options: Options = None


_BLOCKS: dict[str, type[ArrayModel]] = {"local": LocalModel, "candidates": CandidateModel}


def _model_table(keys: Any) -> Any:
    if not isinstance(keys, Mapping):
        return keys
    keys = compat.with_anchor(keys)
    block = keys.get("block", "local")
    if isinstance(block, str) and block in _BLOCKS:
        return _BLOCKS[block].model_validate(keys)
    if not (isinstance(block, str) and is_import_path(block)):
        raise ValueError(f"block is {', '.join(_BLOCKS)} or an import path, not {block!r}")
    # A recipe with a block of its own may extend one that has a built-in block's sizes.
    sizes = {key for table in _BLOCKS.values() for key in table.model_fields}
    ignored = sizes - OwnBlockModel.model_fields.keys()
    return OwnBlockModel.model_validate({k: v for k, v in keys.items() if k not in ignored})


Architecture = Annotated[SerializeAsAny[ArrayModel], BeforeValidator(_model_table)]


class ArrayUnroll(Unroll):
    batch: Positive
    size: Size | None = None
    iterations: Positive

    @property
    def count(self) -> int:
        return self.batch


class ArrayStage(Stage):
    unroll: ArrayUnroll


class ArrayRecipe(Recipe):
    task: ArrayTaskTable
    model: Architecture = LocalModel()
    stages: Annotated[dict[str, ArrayStage], Field(min_length=1)]

    @classmethod
    def prepared(cls, settings: dict[str, Any]) -> dict[str, Any]:
        """Unless the recipe gives sizes, it is validated at the size that it trains on."""
        task, validation = settings["task"], settings.get("validation", {})
        drawn = task.get("size") and task["kind"] != "arrays"
        if isinstance(validation, dict):
            validation = {"sizes": [task["size"]] if drawn else []} | validation
        return settings | {"validation": validation}

    def read_data(self) -> ArrayTask:
        path, options = Path(self.run.data or ""), self.task.options or {}
        if self.task.kind == "arrays":
            if unknown := options.keys() - {"positions", "symbols", "input_symbols"}:
                raise InputError(f"task.options: unknown key {min(unknown)!r}")
            return ArrayTask.load(path, **options)
        task, examples = self.task.task, list(ModelSpec.of(self).read(path))
        answers = [task.evaluate(example) for example in examples]
        with located(path):
            counts = {"symbols": task.symbols, "input_symbols": task.input_symbols}
            return ArrayTask([e.x for e in examples], answers, task.positions, **counts)

    def with_data(self, task_keys: Mapping[str, Any]) -> Self:
        settings = self.model_dump(exclude_none=True)
        keys = ("size", "options") if self.task.kind == "arrays" else ("size",)
        settings["task"] |= {key: task_keys[key] for key in keys}
        return validate(type(self), settings)

    def batch_bytes(self, examples: Any, with_activations: bool) -> float:
        """A grid counts as its longer side alone, if it was given and may be narrow."""
        axes = 1 if self.task.kind == "arrays" else len(AXES[self.task.task.positions])
        cells = (examples.size or self.task.size or 0) ** axes
        iterations = min(examples.iterations, examples.gradient_iterations or examples.iterations)
        kept = with_activations * examples.batch * iterations * self.model.workload.activations
        return 4 * cells * (kept + (examples.pool or 0) * self.model.hidden_dim)

    @model_validator(mode="after")
    def _sizes_are_known(self) -> Self:
        if not (self.task.size or self.task.kind == "arrays" or self.run.data):
            raise ValueError("task.size is missing: the length, or the side, of training examples")
        for key, examples in self.all_examples():
            if examples.size and examples.size > (self.task.size or examples.size):
                raise ValueError(f"{key}.size exceeds task.size")
        return self
