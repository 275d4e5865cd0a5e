"""The settings of every recipe. Each class is one TOML table, which a task's family extends."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from keras_lss.recipe.models import LatentModel, ModelTable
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
)

if TYPE_CHECKING:
    from keras_lss.core.task import BaseTask

FORMAT = 3


class TaskTable(Table):
    kind: str

    @property
    def task(self) -> "BaseTask":
        raise NotImplementedError

    def config(self) -> dict[str, Any]:
        """What a model stores of it."""
        raise NotImplementedError

    @property
    def imports(self) -> list[str]:
        return [self.kind] if is_import_path(self.kind) else []


class Loss(Table):
    kind: Annotated[str, named_part("supervised", "self_scheduled")] = "supervised"
    label_smoothing: Fraction = 0.0
    options: Options = None
    factor_weight: Weight = 1.0
    number_weight: Annotated[float, Field(gt=0)] = 1.0

    @property
    def sees_depths(self) -> bool:
        return self.kind != "self_scheduled"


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
    pool: Positive | None = None
    pool_iterations: Positive | None = None
    pool_until: Literal["converged", "solved"] | None = None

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


class Stage(Table):
    """A run of steps whose batches hold the same kinds of examples."""

    steps: Positive

    @property
    def examples(self) -> dict[str, Any]:
        """Its `one_step` and `unroll` tables, whichever it has."""
        return {kind: table for kind, table in self if isinstance(table, Examples)}


class Validation(Table):
    """The examples behind the scores. They choose nothing: the last step is the model."""

    sizes: list[Size] = [32, 128, 256]
    count: Positive = 128
    seed: Count = 1_000_000
    every: Positive | None = None


class Run(Table):
    checkpoint_every: Positive = 100
    precision: Literal["float32", "mixed_bfloat16"] = "float32"
    keep_checkpoints: bool = False
    init: str | None = None
    data: str | None = None


class Recipe(Table):
    """Everything that decides a training run. Stages run in the order they are written."""

    format: Literal[3] = 3
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    task: Any  # A `TaskTable`, whose other keys are its family's.
    model: ModelTable
    loss: Loss = Loss()
    optimizer: Optimizer = Optimizer()
    stages: Mapping[str, Stage]
    validation: Validation = Validation()
    run: Run = Run()

    @classmethod
    def prepared(cls, settings: dict[str, Any]) -> dict[str, Any]:
        """Unchecked settings, with whatever they name and leave implied filled in."""
        return settings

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

    def read_data(self) -> Any:
        """The examples in `run.data`. They have a `digest`, and `task_keys` for `with_data`."""
        raise NotImplementedError

    def with_data(self, task_keys: Mapping[str, Any]) -> Self:
        """This recipe, with a task that has the sizes of given examples."""
        raise NotImplementedError

    def batch_bytes(self, examples: Any, with_activations: bool) -> float:
        """Roughly what a batch of `examples` takes. It errs low."""
        raise NotImplementedError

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
                    "since the self_scheduled loss may not see depths"
                )
        return self
