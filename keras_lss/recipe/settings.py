"""Every setting of a recipe. Each class is one TOML table."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from keras_lss.recipe.models import Architecture, ChainOfThoughtModel, LatentModel, NodeModel
from keras_lss.recipe.table import (
    Count,
    Fraction,
    Options,
    Positive,
    Share,
    Size,
    Table,
    Weight,
    named_part,
)
from keras_lss.recipe.task import TaskSettings
from keras_lss.runtime.limits import DEFAULT_MAX_NODES, MAX_NODES

FORMAT = 2


class Loss(Table):
    kind: Annotated[str, named_part("supervised", "self_scheduled")] = "supervised"
    label_smoothing: Fraction = 0.0
    options: Options = None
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

    circuits: Positive
    nodes: Annotated[int, Field(ge=2, le=MAX_NODES)] | None = None
    leaves: Positive | None = None
    min_nodes: Positive | None = None
    max_depth: Positive | None = None
    operand_weights: Annotated[list[Weight], Field(min_length=3, max_length=3)] = [1.0, 1.0, 1.0]
    repeats: Share = 0.05
    faulty: Share = 0.0
    fault_rate: Share = 0.1
    faults: Literal["anywhere", "latest"] = "anywhere"
    row_length: Annotated[int, Field(ge=32)] | None = None
    alpha: Annotated[list[Fraction], Field(min_length=2, max_length=2)] = [0.0, 0.0]

    @model_validator(mode="after")
    def _some_operands(self) -> Self:
        if not any(self.operand_weights):
            raise ValueError("operand_weights cannot all be zero")
        return self


class Unroll(Examples):
    states: Literal["own", "true"] = "own"
    iterations: Positive | None = None
    state_gradient: Share = 1.0
    state_noise: Weight = 0.0


class Stage(Table):
    """A run of steps whose batches hold one-step examples, unrolled ones, or both."""

    steps: Positive
    skew: Annotated[list[Weight], Field(min_length=2, max_length=2)] = [0.0, 0.0]
    max_sharpness: Annotated[float, Field(ge=1)] = 1.0
    similar_names: Share = 0.0
    one_step: Examples | None = None
    unroll: Unroll | None = None

    @property
    def examples(self) -> dict[str, Examples]:
        both = {"one_step": self.one_step, "unroll": self.unroll}
        return {kind: examples for kind, examples in both.items() if examples}

    @model_validator(mode="after")
    def _some_examples(self) -> Self:
        if not self.examples:
            raise ValueError("a stage needs a one_step table, an unroll table, or both")
        return self


class Validation(Table):
    """The circuits behind the scores. They choose nothing: the last step is the model."""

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

    format: Literal[2] = 2
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    task: TaskSettings = TaskSettings()
    model: Architecture = NodeModel()
    loss: Loss = Loss()
    optimizer: Optimizer = Optimizer()
    stages: Annotated[dict[str, Stage], Field(min_length=1)]
    validation: Validation = Validation()
    run: Run = Run()

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages.values())

    def all_examples(self) -> Iterator[tuple[str, Examples]]:
        """Every `one_step` and `unroll` table, with its dotted key."""
        for name, stage in self.stages.items():
            for kind, examples in stage.examples.items():
                yield f"stages.{name}.{kind}", examples

    @model_validator(mode="after")
    def _within_the_task(self) -> Self:
        if self.task.leaves >= self.task.nodes:
            raise ValueError("task.leaves must be less than task.nodes")
        for key, examples in self.all_examples():
            nodes = examples.nodes or self.task.nodes
            if nodes > self.task.nodes:
                raise ValueError(f"{key}.nodes exceeds task.nodes")
            if (examples.min_nodes or 0) > nodes:
                raise ValueError(
                    f"{key}.min_nodes exceeds {key if examples.nodes else 'task'}.nodes"
                )
            if (examples.leaves or self.task.leaves) >= nodes:
                raise ValueError(f"{key} needs more nodes than leaves")
            if not any(examples.operand_weights[: self.task.max_operands]):
                raise ValueError(f"{key}.operand_weights are all zero up to task.max_operands")
            if (examples.max_depth or 0) > self.task.max_depth:
                raise ValueError(f"{key}.max_depth exceeds task.max_depth")
        return self

    @model_validator(mode="after")
    def _enough_names(self) -> Self:
        capacity = self.model.name_capacity
        if (largest := max([self.task.nodes, *self.validation.sizes])) > capacity:
            raise ValueError(f"model.name_capacity is too small for circuits of {largest} nodes")
        whole_code = capacity >= DEFAULT_MAX_NODES and capacity.bit_count() == 1
        if not whole_code and any(stage.similar_names for stage in self.stages.values()):
            raise ValueError(
                f"similar_names needs model.name_capacity = {DEFAULT_MAX_NODES}, "
                "or a higher power of two"
            )
        return self

    @model_validator(mode="after")
    def _examples_suit_the_loss(self) -> Self:
        self_scheduled, latent = not self.loss.sees_depths, isinstance(self.model, LatentModel)
        if self.loss.kind != "supervised" and not latent:
            raise ValueError(f"the {self.loss.kind} loss needs a latent model")
        if self.loss.number_weight != 1 and not isinstance(self.model, ChainOfThoughtModel):
            raise ValueError('loss.number_weight needs model.kind = "cot"')
        for key, examples in self.all_examples():
            if examples.row_length and not getattr(self.model, "mixing", 0):
                raise ValueError(f'{key}.row_length needs model.kind = "cot" with model.mixing')
            if any(examples.alpha) and not self_scheduled:
                raise ValueError(f'{key}.alpha needs loss.kind = "self_scheduled"')
            if examples.faulty and (self_scheduled or not latent):
                raise ValueError(f"{key}.faulty needs a latent model and the supervised loss")
            if (
                self_scheduled
                and isinstance(examples, Unroll)
                and (examples.states == "true" or not examples.iterations)
            ):
                raise ValueError(
                    f'{key} needs states = "own" and a fixed number of iterations, '
                    "since the self_scheduled loss may not see depths"
                )
        return self
