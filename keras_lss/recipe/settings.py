"""The settings of every recipe. Each class is one TOML table, which a task may extend."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import (
    BeforeValidator,
    Field,
    SerializeAsAny,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from keras_lss.recipe.models import LatentModel, ModelTable
from keras_lss.recipe.registry import model_table, task_table
from keras_lss.recipe.table import (
    Count,
    Fraction,
    Options,
    Positive,
    Share,
    Size,
    Table,
    Weight,
    is_import_path,
    named_part,
    validate,
)

if TYPE_CHECKING:
    from keras_lss.core.task import BaseTask

FORMAT = 4

Ramp = Annotated[list[Share], Field(min_length=2, max_length=2)]  # At a stage's start and end.

_CHECKED_IF_ABSENT = Field(default_factory=dict, validate_default=True)


class Loss(Table):
    kind: Annotated[str, named_part("supervised", "self_scheduled", "final")] = "supervised"
    label_smoothing: Fraction = 0.0
    options: Options = None
    factor_weight: Weight = 1.0
    number_weight: Annotated[float, Field(gt=0)] = 1.0

    @property
    def sees_depths(self) -> bool:
        return self.kind not in ("self_scheduled", "final")


class Optimizer(Table):
    """With `muon`, Muon takes the block's matrices, and Adam the embeddings and the head."""

    kind: Literal["muon", "adamw"] = "muon"
    learning_rate: Annotated[float, Field(gt=0)] = 0.007
    adam_ratio: Annotated[float, Field(gt=0)] = 1.5
    weight_decay: Weight = 0.4
    warmup_steps: Count = 50
    decay_share: Share = 0.5
    clip_norm: Annotated[float, Field(gt=0)] | None = None


class Examples(Table):
    """One kind of example in a stage's batches."""

    faulty: Share = 0.0
    fault_rate: Share = 0.1
    faults: Annotated[str, named_part("anywhere", "latest")] = "anywhere"
    faults_options: Options = None
    alpha: Annotated[list[Fraction], Field(min_length=2, max_length=2)] = [0.0, 0.0]
    state_noise: Weight = 0.0

    @property
    def count(self) -> int:
        """How many stand in a batch."""
        raise NotImplementedError


class Unroll(Examples):
    states: Literal["own", "true"] = "own"
    iterations: Positive | None = None
    min_iterations: Positive | None = None
    gradient_iterations: Positive | None = None
    state_gradient: Share = 1.0
    rounding: Ramp | None = None
    pool: Positive | None = None
    pool_iterations: Positive | None = None
    pool_until: Literal["converged", "solved"] | None = None

    def length(self, shape: tuple[int, ...]) -> int | None:
        """The most iterations in a step, for examples of this shape, if the recipe sets them."""
        return self.iterations

    @model_validator(mode="after")
    def _counts_agree(self) -> Self:
        if (self.min_iterations or self.pool) and not self.iterations:
            raise ValueError("min_iterations and pool each need iterations")
        if (self.min_iterations or 0) > (self.iterations or 0):
            raise ValueError("min_iterations exceeds iterations")
        if bool(self.pool) != bool(self.pool_iterations) or (self.pool_until and not self.pool):
            raise ValueError("a pool needs both pool and pool_iterations")
        if self.pool and self.pool % self.count:
            raise ValueError(f"pool must be a multiple of the {self.count} examples in a batch")
        return self


class BatchUnroll(Unroll):
    """Its examples come from `core/curriculum.py`."""

    batch: Positive
    cells: Positive | None = None
    size: Size | None = None
    min_size: Size | None = None
    grow: Ramp | None = None
    iterations: Positive
    iterations_per_cell: Weight = 0.0

    @property
    def count(self) -> int:
        return self.batch

    def rows(self, positions: int) -> int:
        """With `cells`, a batch of short examples holds several times as many."""
        return self.batch * max(1, round((self.cells or 0) / (self.batch * positions)))

    def length(self, shape: tuple[int, ...]) -> int:
        return self.iterations + int(self.iterations_per_cell * sum(shape))

    @model_validator(mode="after")
    def _a_pool_has_batches_of_one_size(self) -> Self:
        if self.pool and self.cells:
            raise ValueError("pool and cells exclude each other")
        return self


class Stage(Table):
    """A run of steps whose batches hold the same kinds of examples."""

    steps: Positive

    @property
    def examples(self) -> dict[str, Any]:
        """Its `one_step` and `unroll` tables, whichever it has."""
        return {kind: table for kind, table in self if isinstance(table, Examples)}


class UnrollStage(Stage):
    unroll: BatchUnroll


class TaskTable(Table):
    """What a run asks of its [task] table: `core/settings.py` has the usual one."""

    stage_table: ClassVar[type[Stage]] = UnrollStage
    own_block_table: ClassVar[type[ModelTable] | None] = None
    usual: ClassVar[dict[str, Any]] = {}  # What commands default to, if not the training size.

    kind: str

    if TYPE_CHECKING:  # Of the training examples. One table has it as a key, and one works it out.

        @property
        def size(self) -> Any: ...

    @property
    def task(self) -> "BaseTask":
        raise NotImplementedError

    @property
    def imports(self) -> list[str]:
        return [self.kind] if is_import_path(self.kind) else []

    @property
    def given_only(self) -> bool:
        """As the task's, which cannot be made before its data are read."""
        return False

    @property
    def validation_sizes(self) -> list[int]:
        """Unless the recipe gives some."""
        return Validation().sizes

    @property
    def is_the_papers(self) -> bool:
        """Whether the published curves may stand beside a model of it."""
        return False

    @property
    def description(self) -> tuple[str, object]:
        """Words for a report, and whatever else tells two tasks apart."""
        raise NotImplementedError

    def config(self) -> dict[str, Any]:
        """What a model stores of it."""
        raise NotImplementedError

    def check(self, recipe: "Recipe") -> None:
        """Raise `ValueError` if the other tables do not suit it."""

    def read_data(self, path: Path, spec: Any) -> Any:
        """The examples to train on. They have a `digest`, and `task_keys` for `take_data`."""
        raise NotImplementedError

    def take_data(self, settings: dict[str, Any], task_keys: Any) -> None:
        """Change a recipe's settings to the sizes of given examples."""
        raise NotImplementedError

    def training_batch(
        self, rng: np.random.Generator, recipe: "Recipe", stage: Any, done: float, given: Any
    ) -> dict[str, dict[str, Any]]:
        """A batch for each of the stage's tables, when the share `done` of it has passed.

        Each holds the network's inputs and the arrays of `core.faults.schedule`. For each position
        it has `answers`, `start`, and `kinds` (ABSENT where no answer stands). For each example it
        has `past` (the iterations that led to `start`), `sharpness` and `seed`.
        """
        raise NotImplementedError

    def unroll_samples(self, recipe: "Recipe", stage: Any, given: Any) -> list[dict[str, Any]]:
        """A batch of each shape that the stage's unroll takes."""
        return [self.training_batch(np.random.default_rng(0), recipe, stage, 0.0, given)["unroll"]]

    def batch_bytes(self, recipe: "Recipe", examples: Any, given: Any, on_host: bool) -> float:
        """Roughly what a batch of `examples` takes, with its activations if `on_host`."""
        raise NotImplementedError


class Parts(Table):
    """The two tables that make a model. Each is checked by the class that it names."""

    task: Annotated[SerializeAsAny[TaskTable], BeforeValidator(task_table), _CHECKED_IF_ABSENT]
    model: Annotated[SerializeAsAny[ModelTable], _CHECKED_IF_ABSENT]

    @field_validator("model", mode="before")
    @classmethod
    def _by_its_block(cls, keys: Any, info: ValidationInfo) -> Any:
        return model_table(keys, info.data["task"]) if "task" in info.data else LatentModel()


class Validation(Table):
    """The examples behind the scores. They choose nothing: the last step is the model."""

    sizes: list[Size] = [32, 128, 256]
    count: Positive = 128
    seed: Count = 1_000_000
    every: Positive | None = None
    data: str | None = None


class Run(Table):
    checkpoint_every: Positive = 100
    precision: Literal["float32", "mixed_bfloat16"] = "float32"
    keep_checkpoints: bool = False
    init: str | None = None
    data: str | None = None


class Recipe(Parts):
    """Everything that decides a training run. Stages run in the order they are written."""

    format: Literal[4] = 4
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    loss: Loss = Loss()
    optimizer: Optimizer = Optimizer()
    stages: Annotated[dict[str, SerializeAsAny[Stage]], Field(min_length=1)]
    validation: Annotated[Validation, _CHECKED_IF_ABSENT]
    run: Run = Run()

    @field_validator("stages", mode="before")
    @classmethod
    def _by_the_task(cls, stages: Any, info: ValidationInfo) -> Any:
        if "task" not in info.data:  # That is the error.
            return {"": Stage(steps=1)}
        table = info.data["task"].stage_table
        return TypeAdapter(dict[str, table]).validate_python(stages)  # type: ignore[valid-type]

    @field_validator("validation", mode="before")
    @classmethod
    def _with_sizes(cls, keys: Any, info: ValidationInfo) -> Any:
        known = isinstance(keys, dict) and "task" in info.data
        return {"sizes": info.data["task"].validation_sizes} | keys if known else keys

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages.values())

    @property
    def imports(self) -> list[str]:
        """The user's classes that its model needs. Whoever trains it has agreed to them."""
        return [*self.task.imports, *self.model.imports]

    def stage_at(self, step: int) -> tuple[str, Any, int]:
        """The stage that `step` (from 0) falls in: its name, its table and its first step."""
        start = 0
        for name, stage in self.stages.items():
            if step < start + stage.steps:
                return name, stage, start
            start += stage.steps
        raise IndexError(f"the recipe has {start} steps")

    def all_examples(self) -> Iterator[tuple[str, Any]]:
        """Every `one_step` and `unroll` table, with its dotted key."""
        for name, stage in self.stages.items():
            for kind, examples in stage.examples.items():
                yield f"stages.{name}.{kind}", examples

    def with_data(self, task_keys: Mapping[str, Any]) -> Self:
        """This recipe, with a task that has the sizes of given examples."""
        settings = self.model_dump(exclude_none=True)
        self.task.take_data(settings, task_keys)
        return validate(type(self), settings)

    @model_validator(mode="after")
    def _examples_suit_the_loss(self) -> Self:
        if self.loss.kind != "supervised" and not isinstance(self.model, LatentModel):
            raise ValueError(f"the {self.loss.kind} loss needs a latent model")
        for key, examples in self.all_examples():
            if any(examples.alpha) and self.loss.kind == "supervised":
                raise ValueError(f'{key}.alpha needs loss.kind = "self_scheduled", or your own')
            if (
                not self.loss.sees_depths
                and isinstance(examples, Unroll)
                and (examples.states == "true" or not examples.iterations)
            ):
                raise ValueError(
                    f'{key} needs states = "own" and a fixed number of iterations, '
                    f"since the {self.loss.kind} loss may not see depths"
                )
        self.task.check(self)
        return self
