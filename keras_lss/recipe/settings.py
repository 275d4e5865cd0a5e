"""Every setting of a recipe. Each class is one TOML table."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from keras_lss.circuits.circuit import MODULUS, OPERATORS
from keras_lss.circuits.names import NAME_CAPACITY
from keras_lss.limits import MAX_NODES
from keras_lss.recipe.architecture import Architecture
from keras_lss.recipe.table import (
    Count,
    Fraction,
    Modulus,
    Operators,
    Positive,
    Share,
    Size,
    Table,
    Weight,
)

FORMAT = 1


class Task(Table):
    """The circuits that training sees."""

    modulus: Modulus = MODULUS
    operators: Operators = OPERATORS
    nodes: Annotated[int, Field(ge=2, le=MAX_NODES)] = 32
    leaves: Positive = 6
    max_depth: Positive = 6


class Loss(Table):
    kind: Literal["supervised", "self_scheduled"] = "supervised"
    label_smoothing: Fraction = 0.0


class Optimizer(Table):
    """With `muon`, Muon takes the block's matrices, and Adam the embeddings and the head."""

    kind: Literal["muon", "adamw"] = "muon"
    learning_rate: Annotated[float, Field(gt=0)] = 0.007
    adam_ratio: Annotated[float, Field(gt=0)] = 1.5
    weight_decay: Weight = 0.4
    warmup_steps: Count = 50
    decay_share: Share = 0.5


class Examples(Table):
    """One kind of example in a stage's batches."""

    circuits: Positive
    min_nodes: Positive | None = None
    max_depth: Positive | None = None
    operand_weights: Annotated[list[Weight], Field(min_length=3, max_length=3)] = [1.0, 1.0, 1.0]
    repeats: Share = 0.05
    faulty: Share = 0.0
    fault_rate: Share = 0.1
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
    """The circuits behind the closing table. They choose nothing: the last step is the model."""

    sizes: list[Size] = [32, 128, 256]
    count: Positive = 128
    seed: Count = 1_000_000


class Run(Table):
    checkpoint_every: Positive = 100
    precision: Literal["float32", "mixed_bfloat16"] = "float32"


class Recipe(Table):
    """Everything that decides a training run. Stages run in the order they are written."""

    format: Literal[1] = 1
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    task: Task = Task()
    model: Architecture = Architecture()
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
            if (examples.min_nodes or 0) > self.task.nodes:
                raise ValueError(f"{key}.min_nodes exceeds task.nodes")
            if (examples.max_depth or 0) > self.task.max_depth:
                raise ValueError(f"{key}.max_depth exceeds task.max_depth")
        return self

    @model_validator(mode="after")
    def _enough_names(self) -> Self:
        capacity = self.model.name_capacity
        if (largest := max([self.task.nodes, *self.validation.sizes])) > capacity:
            raise ValueError(f"model.name_capacity is too small for circuits of {largest} nodes")
        if capacity < NAME_CAPACITY and any(s.similar_names for s in self.stages.values()):
            raise ValueError(f"similar_names needs model.name_capacity = {NAME_CAPACITY}")
        return self

    @model_validator(mode="after")
    def _examples_suit_the_loss(self) -> Self:
        self_scheduled, latent = self.loss.kind == "self_scheduled", self.model.kind == "latent"
        if self_scheduled and not latent:
            raise ValueError("the self_scheduled loss needs a latent model")
        for key, examples in self.all_examples():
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
