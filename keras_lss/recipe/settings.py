"""The settings of a recipe, and the checks across its tables. Each class is one TOML table."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    SerializeAsAny,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from keras_lss.errors import InputError
from keras_lss.migrate.tables import OLD_TABLES, old_baseline
from keras_lss.recipe.models import (
    BASELINES,
    HAND_BUILT,
    TABLES,
    ChainOfThoughtModel,
    HandBuiltModel,
    LatentModel,
    ModelTable,
    OwnBlockModel,
    OwnCircuitBlockModel,
    TokenModel,
)
from keras_lss.recipe.table import (
    Count,
    Fraction,
    Keys,
    Options,
    Positive,
    Share,
    Size,
    Table,
    Weight,
    is_import_path,
    kinds_of,
    named_part,
)
from keras_lss.recipe.tasks import CircuitTable, ClassTable, TaskTable, task_class, task_table
from keras_lss.runtime.machine import DEFAULT_MAX_NODES, MAX_NODES

FORMAT = 5
Ramp = Annotated[list[Share], Field(min_length=2, max_length=2)]  # At a stage's start and end.
Rate = Annotated[float, Field(gt=0)]
_CHECKED_IF_ABSENT = Field(default_factory=dict, validate_default=True)
_FEWEST_TOKENS_A_NODE = 8
_BY_BLOCK = TABLES | OLD_TABLES | HAND_BUILT


class Loss(Table):
    """The [loss] table."""

    kind: Annotated[str, named_part("supervised", "self_scheduled", "final")] = "supervised"
    """`"supervised"` by depth, `"self_scheduled"`, `"final"` for the last iteration alone, or
    your own."""
    label_smoothing: Fraction = 0.0
    options: Options = None
    """The other arguments of the loss's constructor."""
    factor_weight: Weight = 1.0
    """For a model of tokens: the weight of the loss on all but the nodes' values."""
    number_weight: Rate = 1.0
    """For `cot`: the weight of a number in the working, against other tokens."""

    @property
    def sees_depths(self) -> bool:
        return self.kind not in ("self_scheduled", "final")


class Optimizer(Table):
    """The [optimizer] table."""

    kind: Literal["muon", "adamw"] = "muon"
    """Muon on the block's matrices and Adam on the rest, or AdamW on all."""
    learning_rate: Rate = 0.007
    adam_ratio: Rate = 1.5
    """Adam's rate over Muon's."""
    weight_decay: Weight = 0.4
    """On what Muon trains, or with AdamW on all."""
    warmup_steps: Count = 50
    """The length of a linear rise. If that is over half of the run, it is cut to a quarter."""
    decay_share: Share = 0.5
    """The last share of all steps, over which the rate falls to zero."""
    clip_norm: Rate | None = None
    """The most that the gradient's norm may be."""


class Examples(Table):
    """The keys of every `one_step` and `unroll` table."""

    faulty: Share = 0.0
    """The share of examples that get faults."""
    fault_rate: Share = 0.1
    """In those, each node's chance to take a random value or `empty`."""
    faults: Annotated[str, named_part("anywhere", "latest")] = "anywhere"
    """With `"latest"`, `faulty` is a share of batches, only the values just computed are hit, and
    the target stays true. It may also be the import path of your own."""
    faults_options: Options = None
    alpha: Annotated[list[Fraction], Field(min_length=2, max_length=2)] = [0.0, 0.0]
    """The self-scheduled loss's α, at the stage's start and end."""
    state_noise: Weight = 0.0
    """The deviation of noise on the state. For one step, it is a share of the state's own."""


class UnrollTable(Examples):
    """The keys of every `unroll` table. `keras_lss.Unroll` explains those of the same name."""

    states: Literal["own", "true"] = "own"
    iterations: Positive | None = None
    """For circuits, the default is the batch's greatest depth plus 2."""
    min_iterations: Positive | None = None
    """If set, each step runs a random number of iterations from this to `iterations`."""
    gradient_iterations: Positive | None = None
    state_gradient: Share = 1.0
    rounding: Ramp | None = None
    """How far made-up symbols are rounded, at the stage's start and end."""
    pool: Positive | None = None
    pool_iterations: Positive | None = None
    pool_until: Literal["converged", "solved", "wrong"] | None = None
    remat: bool | None = None

    @property
    def varies(self) -> bool:
        """Whether the number of iterations differs between steps."""
        return bool(self.min_iterations or not self.iterations)

    @property
    def count(self) -> int:
        """How many stand in a batch."""
        raise NotImplementedError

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


class BatchUnroll(UnrollTable):
    """The `unroll` table of any task but circuits. `Unroll` explains the keys that it shares."""

    batch: Positive
    """How many examples a batch has."""
    cells: Positive | None = None
    """If set, a batch of short examples is multiplied until it has about this many positions."""
    size: Size | None = None
    min_size: Size | None = None
    """A task draws every size from this to `size`. Both default to `task.size`."""
    grow: Ramp | None = None
    """The share of the buckets of sizes that is in use, at the stage's start and end."""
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


class CircuitExamples(Examples):
    """The `one_step` table of circuits."""

    circuits: Positive
    """How many stand in a batch."""
    nodes: Annotated[int, Field(ge=2, le=MAX_NODES)] | None = None
    leaves: Positive | None = None
    min_nodes: Positive | None = None
    """Sizes are drawn from this to `nodes`. These keys and `max_depth` default to the task's."""
    max_depth: Positive | None = None
    operand_weights: Annotated[list[Weight], Field(min_length=3, max_length=3)] = [1.0, 1.0, 1.0]
    """The odds of one, two and three operands."""
    repeats: Share = 0.05
    """The chance that an operand repeats an earlier one."""
    tokens: Annotated[int, Field(ge=16)] | None = None
    """For a model of tokens: the length of a row. Equations that do not fit are left out."""
    row_length: Annotated[int, Field(ge=32)] | None = None
    """For `cot` with `mixing`: circuits share rows of this many tokens. `circuits` counts rows."""

    @property
    def count(self) -> int:
        return self.circuits

    def circuits_to_draw(self, usual_nodes: int) -> int:
        """With `row_length`, `circuits` counts rows, and each row needs several circuits."""
        if not self.row_length:
            return self.circuits
        return self.circuits * (2 + self.row_length // (_FEWEST_TOKENS_A_NODE * usual_nodes))

    @model_validator(mode="after")
    def _some_operands(self) -> Self:
        if not any(self.operand_weights):
            raise ValueError("operand_weights cannot all be zero")
        return self


class CircuitUnroll(CircuitExamples, UnrollTable):
    """The `unroll` table of circuits."""


class Stage(Table):
    """A run of steps whose batches hold the same kinds of examples."""

    steps: Positive

    @property
    def examples(self) -> Keys:
        """Its `one_step` and `unroll` tables, whichever it has."""
        return {kind: table for kind, table in self if isinstance(table, Examples)}


class UnrollStage(Stage):
    unroll: BatchUnroll


class CircuitStage(Stage):
    """A table under [stages], for circuits."""

    skew: Annotated[list[Weight], Field(min_length=2, max_length=2)] = [0.0, 0.0]
    """S at the stage's start and end. Each circuit draws s from [0, S], and values with
    p(v) ∝ (v + 1)^−s."""
    max_sharpness: Annotated[float, Field(ge=1)] = 1.0
    """Each circuit's factor on attention logits is drawn from 1 to this."""
    similar_names: Share = 0.0
    """The share of circuits whose names are near each other in the code."""
    names: Annotated[list[Positive], Field(min_length=2, max_length=2)] | None = None
    """How many of the names are in use, at the stage's start and end. By default, all."""
    one_step: CircuitExamples | None = None
    unroll: CircuitUnroll | None = None

    @model_validator(mode="after")
    def _some_examples(self) -> Self:
        if not self.examples:
            raise ValueError("a stage needs a one_step table, an unroll table, or both")
        return self


class Validation(Table):
    """The [validation] table. Its scores choose among tries, and never among a run's steps."""

    sizes: list[Size] = [32, 128, 256]
    """The sizes of new examples to score. For a task other than circuits, the default is
    `task.size`."""
    beyond: Count = 4
    """If no size is past `task.size`, examples of this multiple of it are scored too."""
    count: Positive = 128
    seed: Count = 1_000_000
    every: Positive | None = None
    """Also score at each multiple of this many steps, for TensorBoard."""
    data: str | None = None
    """A file of held-out examples."""
    hold_out: Annotated[float, Field(ge=0, le=0.5)] = 0.2
    """Without that file, about this share of your own examples is held out: the largest."""
    target: Share = 0.99
    """The share that must be right for the verdict to be good, and for tries to end."""


class RunTable(Table):
    """The [run] table. Paths start from the recipe's folder."""

    checkpoint_every: Positive = 100
    """The steps between checkpoints, and between TensorBoard's points."""
    precision: Literal["float32", "mixed_bfloat16"] = "float32"
    keep_checkpoints: bool = False
    """Whether to keep the model at each checkpoint."""
    init: str | None = None
    """A model whose weights to start from."""
    data: str | None = None
    """A file of examples to train on."""
    tries: Annotated[int, Field(gt=0, le=100)] = 1
    """How often to train at the most, while validation falls short."""
    retry: list[dict[str, JsonValue]] | None = None
    """Changes to the recipe for the second try, the third, and so on. Each has another seed."""


class Parts(Table):
    """The two tables that make a model. Each is checked by the class that it names."""

    task: Annotated[SerializeAsAny[TaskTable], BeforeValidator(task_table), _CHECKED_IF_ABSENT]
    model: Annotated[SerializeAsAny[ModelTable], _CHECKED_IF_ABSENT]

    @field_validator("model", mode="before")
    @classmethod
    def _by_its_block(cls, keys: object, info: ValidationInfo) -> object:
        if "task" not in info.data:  # That is the error.
            return HandBuiltModel()
        return _model_table(dict(keys), info.data["task"]) if isinstance(keys, Mapping) else keys


class Recipe(Parts):
    """Everything that decides a training run. Stages run in the order they are written."""

    format: Literal[5] = 5
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    loss: Loss = Loss()
    optimizer: Optimizer = Optimizer()
    stages: Annotated[dict[str, SerializeAsAny[Stage]], Field(min_length=1)]
    validation: Annotated[Validation, _CHECKED_IF_ABSENT]
    run: RunTable = RunTable()

    @field_validator("stages", mode="before")
    @classmethod
    def _by_the_task(cls, stages: object, info: ValidationInfo) -> object:
        if "task" not in info.data:  # That is the error.
            return {"": Stage(steps=1)}
        table = CircuitStage if isinstance(info.data["task"], CircuitTable) else UnrollStage
        return TypeAdapter(dict[str, table]).validate_python(stages)  # type: ignore[valid-type]

    @field_validator("validation", mode="before")
    @classmethod
    def _with_sizes(cls, keys: object, info: ValidationInfo) -> object:
        task = info.data.get("task")
        if not (isinstance(keys, dict) and task) or isinstance(task, CircuitTable):
            return keys
        return {"sizes": [task.size] if task.size and not task.given_only else []} | keys

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages.values())

    @property
    def imports(self) -> list[str]:
        """The user's classes that its model needs. Whoever trains it has agreed to them."""
        return [*self.task.imports, *self.model.imports]

    def stage_at(self, step: int) -> tuple[str, Stage, int]:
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

    @model_validator(mode="after")
    def _examples_suit_the_loss(self) -> Self:
        if self.loss.kind != "supervised" and not isinstance(self.model, LatentModel):
            raise ValueError(f"the {self.loss.kind} loss needs a latent model")
        for key, examples in self.all_examples():
            if any(examples.alpha) and self.loss.kind == "supervised":
                raise ValueError(f'{key}.alpha needs loss.kind = "self_scheduled", or your own')
            if (
                not self.loss.sees_depths
                and isinstance(examples, UnrollTable)
                and (examples.states == "true" or not examples.iterations)
            ):
                raise ValueError(
                    f'{key} needs states = "own" and a fixed number of iterations, '
                    f"since the {self.loss.kind} loss may not see depths"
                )
        if isinstance(self.model, HandBuiltModel):
            raise ValueError("model.block must name a block")
        if isinstance(self.task, CircuitTable):
            _within_the_task(self, self.task)
            _enough_names(self, self.task)
            _examples_suit_the_model(self)
        else:
            _sizes_are_known(self, self.task)
        return self


def _model_table(keys: Keys, task: TaskTable) -> ModelTable:
    table = _table_of(keys, task)
    for key in [key for key in keys if key in _defaults() and key not in table.model_fields]:
        # Otherwise a comparison over such a key would train one model several times.
        if keys.pop(key) not in _defaults()[key] and "block_options" not in table.model_fields:
            raise ValueError(f"{key} has no effect with {table.model_construct(**keys).title}")
    return table.model_validate(keys)


def _table_of(keys: Keys, task: TaskTable) -> type[ModelTable]:
    """It also fills in the block that suits the task."""
    family, kind = task_class(task.kind), keys.get("kind", "latent")
    tables: tuple[type[ModelTable], ...]
    if old := old_baseline(keys):
        tables = (old,)
    elif kind != "latent":
        if str(kind) not in BASELINES:
            raise ValueError(f"kind is latent, {' or '.join(BASELINES)}, not {kind!r}")
        tables = (BASELINES[kind],)
    else:
        block = str(keys.setdefault("block", getattr(family, "default_block", "local")))
        if is_import_path(block):
            tables = (OwnCircuitBlockModel if isinstance(task, CircuitTable) else OwnBlockModel,)
        elif not (tables := _BY_BLOCK.get(block, ())):
            raise ValueError(f"block is {', '.join(TABLES)} or an import path, not {block!r}")
    if family and not (fitting := [t for t in tables if {*t.needs} <= {*family.input_fields}]):
        refuse_missing_fields(tables[0].model_construct(**keys), family.input_fields)
    return fitting[0] if family else tables[0]


def refuse_missing_fields(table: ModelTable, fields: tuple[str, ...]) -> None:
    if missing := [field for field in table.needs if field not in fields]:
        fitting = (n for n, each in TABLES.items() if any({*t.needs} <= {*fields} for t in each))
        raise InputError(
            f"{table.title} needs the input field {missing[0]!r}, and this task has "
            f"{', '.join(fields)}; model.block can be {', '.join(fitting)}"
        )


@cache
def _defaults() -> dict[str, list[object]]:
    """Every key of any table. With one of these values, it may stand where it has no effect."""
    defaults: dict[str, list[object]] = {"layout": ["nodes"]}
    for table in kinds_of(ModelTable):
        for key in table.model_fields.keys() - {"layout"}:
            defaults.setdefault(key, []).append(table.model_fields[key].default)
    return defaults


def _sizes_are_known(recipe: Recipe, task: ClassTable) -> None:
    if not (task.size or task.given_only or recipe.run.data):
        raise ValueError("task.size is missing: the length, or the side, of training examples")
    for key, examples in recipe.all_examples():
        if examples.size and examples.size > (task.size or examples.size):
            raise ValueError(f"{key}.size exceeds task.size")


def _within_the_task(recipe: Recipe, task: CircuitTable) -> None:
    if task.leaves >= task.nodes:
        raise ValueError("task.leaves must be less than task.nodes")
    for key, examples in recipe.all_examples():
        nodes = examples.nodes or task.nodes
        if nodes > task.nodes:
            raise ValueError(f"{key}.nodes exceeds task.nodes")
        if (examples.min_nodes or 0) > nodes:
            raise ValueError(f"{key}.min_nodes exceeds {key if examples.nodes else 'task'}.nodes")
        if (examples.leaves or task.leaves) >= nodes:
            raise ValueError(f"{key} needs more nodes than leaves")
        if not any(examples.operand_weights[: task.max_operands]):
            raise ValueError(f"{key}.operand_weights are all zero up to task.max_operands")
        if (examples.max_depth or 0) > task.max_depth:
            raise ValueError(f"{key}.max_depth exceeds task.max_depth")


def _enough_names(recipe: Recipe, task: CircuitTable) -> None:
    capacity = recipe.model.most_positions
    stages = [stage for stage in recipe.stages.values() if isinstance(stage, CircuitStage)]
    if (largest := max([task.nodes, *recipe.validation.sizes])) > capacity:
        raise ValueError(f"model.name_capacity is too small for circuits of {largest} nodes")
    if any(max(stage.names or [0]) > capacity for stage in stages):
        raise ValueError("a stage's names exceed model.name_capacity")
    whole_code = capacity >= DEFAULT_MAX_NODES and capacity.bit_count() == 1
    if not whole_code and any(stage.similar_names for stage in stages):
        raise ValueError(
            f"similar_names needs model.name_capacity = {DEFAULT_MAX_NODES}, "
            "or a higher power of two"
        )


def _examples_suit_the_model(recipe: Recipe) -> None:
    latent = isinstance(recipe.model, LatentModel)
    if recipe.loss.number_weight != 1 and not isinstance(recipe.model, ChainOfThoughtModel):
        raise ValueError('loss.number_weight needs model.kind = "cot"')
    for key, examples in recipe.all_examples():
        if examples.row_length and not getattr(recipe.model, "mixing", 0):
            raise ValueError(f'{key}.row_length needs model.kind = "cot" with model.mixing')
        if examples.tokens and not isinstance(recipe.model, TokenModel):
            raise ValueError(f'{key}.tokens needs model.block = "transformer"')
        if examples.faulty and not (latent and recipe.loss.sees_depths):
            raise ValueError(f"{key}.faulty needs a latent model and the supervised loss")
        if getattr(examples, "pool", None) and not latent:
            raise ValueError(f"{key}.pool needs a latent model")
        if getattr(examples, "pool", None) and examples.faults == "latest":
            raise ValueError(f'{key}.pool and faults = "latest" exclude each other')
