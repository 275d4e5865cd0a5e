"""Every setting of a recipe. Each class is one TOML table.

Stored recipes and models rely on these defaults, so a default never changes.
"""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from keras_lss.circuits.circuit import MODULUS, OPERATORS, Operator
from keras_lss.limits import MAX_MODULUS, MAX_NODES

FORMAT = 1

Positive = Annotated[int, Field(gt=0)]
Count = Annotated[int, Field(ge=0)]
Size = Annotated[int, Field(gt=0, le=MAX_NODES)]
Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0)]
Modulus = Annotated[int, Field(ge=2, le=MAX_MODULUS)]
Operators = Annotated[tuple[Operator, ...], Field(min_length=1, strict=False)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Task(Table):
    """The circuits that training sees."""

    modulus: Modulus = MODULUS
    operators: Operators = OPERATORS
    nodes: Annotated[int, Field(ge=2, le=MAX_NODES)] = 32
    leaves: Positive = 6
    max_depth: Positive = 6


class Architecture(Table):
    """The arguments of `LatentSolver`, apart from the task's."""

    state: Literal["discrete", "continuous"] = "discrete"
    hidden_dim: Annotated[int, Field(gt=0, le=4_096)] = 96
    num_heads: Annotated[int, Field(gt=0, le=64)] = 4
    key_dim: Annotated[int, Field(gt=0, le=512)] = 32
    value_dim: Annotated[int, Field(gt=0, le=512)] = 24
    num_mlps: Annotated[int, Field(gt=0, le=64)] = 4
    mlp_dim: Annotated[int, Field(gt=0, le=16_384)] = 192
    sharpness: Annotated[float, Field(gt=0)] = 4.0


class Loss(Table):
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.0


class Optimizer(Table):
    """Muon for the block's matrices, Adam for the embeddings and the head."""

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

    @model_validator(mode="after")
    def _some_operands(self) -> Self:
        if not any(self.operand_weights):
            raise ValueError("operand_weights cannot all be zero")
        return self


class Unroll(Examples):
    states: Literal["own", "true"] = "own"


class Stage(Table):
    """A run of steps whose batches hold one-step examples, unrolled ones, or both."""

    steps: Positive
    skew: Annotated[list[Weight], Field(min_length=2, max_length=2)] = [0.0, 0.0]
    max_sharpness: Annotated[float, Field(ge=1)] = 1.0
    similar_names: Share = 0.0
    one_step: Examples | None = None
    unroll: Unroll | None = None

    @model_validator(mode="after")
    def _some_examples(self) -> Self:
        if self.one_step is None and self.unroll is None:
            raise ValueError("a stage needs a one_step table, an unroll table, or both")
        return self


class Validation(Table):
    """The circuits behind the closing table. They choose nothing: the last step is the model."""

    sizes: list[Size] = [32, 128, 256]
    count: Positive = 128
    seed: Count = 1_000_000


class Run(Table):
    checkpoint_every: Positive = 100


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

    @model_validator(mode="after")
    def _within_the_task(self) -> Self:
        if self.task.leaves >= self.task.nodes:
            raise ValueError("task.leaves must be less than task.nodes")
        for name, stage in self.stages.items():
            for kind, examples in (("one_step", stage.one_step), ("unroll", stage.unroll)):
                if examples and (examples.min_nodes or 0) > self.task.nodes:
                    raise ValueError(f"stages.{name}.{kind}.min_nodes exceeds task.nodes")
                if examples and (examples.max_depth or 0) > self.task.max_depth:
                    raise ValueError(f"stages.{name}.{kind}.max_depth exceeds task.max_depth")
        return self
