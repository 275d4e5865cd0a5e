"""A recipe for circuits: the symbols and operators, and the circuits that training sees."""

import hashlib
import json
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from keras_lss.recipe.models import LatentModel
from keras_lss.recipe.settings import Examples, Recipe, Stage, TaskTable, Unroll
from keras_lss.recipe.table import Positive, Share, Weight, validate
from keras_lss.runtime.limits import DEFAULT_MAX_NODES, MAX_MODULUS, MAX_NODES
from keras_lss.tasks.circuits.circuit import MAX_OPERANDS, MODULUS, OPERATORS, Signature
from keras_lss.tasks.circuits.models import (
    ITERATIONS_PAST_DEPTH,
    Architecture,
    ChainOfThoughtModel,
    FactorModel,
    NodeModel,
)
from keras_lss.tasks.circuits.tables import with_plain_tables

if TYPE_CHECKING:
    from keras_lss.tasks.circuits.task import CircuitTask

_FEWEST_TOKENS_A_NODE = 8
_WORD = re.compile(r"[A-Z][A-Z0-9_]*")


class Operations(TaskTable):
    """The part of a task that is stored with a model."""

    kind: Literal["circuits"] = "circuits"
    modulus: Annotated[int, Field(ge=2, le=MAX_MODULUS)] = MODULUS
    operators: Annotated[tuple[str, ...], Field(min_length=1, strict=False)] = OPERATORS
    max_operands: Annotated[int, Field(ge=2, le=MAX_OPERANDS)] = MAX_OPERANDS
    tables: dict[str, list[list[int]]] | None = None

    def config(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(STORED_KEYS), exclude_none=True)

    @cached_property
    def signature(self) -> Signature:
        if not self.tables:
            return Signature(self.modulus, None, self.max_operands)
        digest = hashlib.sha256(json.dumps(self.tables, sort_keys=True).encode()).hexdigest()
        return Signature(self.modulus, self.operators, self.max_operands, digest[:16])

    @cached_property
    def task(self) -> "CircuitTask":
        """For training and scoring. It is imported here, so that solving loads no evaluator."""
        from keras_lss.tasks.circuits.task import Arithmetic, Tables

        if self.tables:
            return Tables(self.signature, [self.tables[name] for name in self.operators])
        return Arithmetic(self.signature, self.operators)

    @model_validator(mode="after")
    def _every_operator_is_defined(self) -> Self:
        for name in self.operators:
            if name not in (self.tables or OPERATORS):
                raise ValueError(
                    f"the operator {name!r} has no table; ADD, SUB and MUL are built in, "
                    f"and any other needs task.tables.{name}"
                )
        if self.tables and len(set(self.operators)) < len(self.operators):
            raise ValueError("an operator is listed twice")
        for name, rows in (self.tables or {}).items():
            if name not in self.operators:
                raise ValueError(f"tables.{name} is not listed in task.operators")
            if not _WORD.fullmatch(name):
                raise ValueError(f"an operator's name is a word in capitals, not {name!r}")
            _check_table(f"tables.{name}", rows, self.modulus)
        return self


STORED_KEYS = Operations.model_fields.keys() - {"kind"}


class TaskSettings(Operations):
    nodes: Annotated[int, Field(ge=2, le=MAX_NODES)] = 32
    leaves: Positive = 6
    max_depth: Positive = 6

    @property
    def size(self) -> int:
        return self.nodes


class CircuitExamples(Examples):
    circuits: Positive
    nodes: Annotated[int, Field(ge=2, le=MAX_NODES)] | None = None
    leaves: Positive | None = None
    min_nodes: Positive | None = None
    max_depth: Positive | None = None
    operand_weights: Annotated[list[Weight], Field(min_length=3, max_length=3)] = [1.0, 1.0, 1.0]
    repeats: Share = 0.05
    row_length: Annotated[int, Field(ge=32)] | None = None
    sample_tokens: bool | None = None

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


class CircuitUnroll(CircuitExamples, Unroll):
    pass


class CircuitStage(Stage):
    skew: Annotated[list[Weight], Field(min_length=2, max_length=2)] = [0.0, 0.0]
    max_sharpness: Annotated[float, Field(ge=1)] = 1.0
    similar_names: Share = 0.0
    one_step: CircuitExamples | None = None
    unroll: CircuitUnroll | None = None

    @model_validator(mode="after")
    def _some_examples(self) -> Self:
        if not self.examples:
            raise ValueError("a stage needs a one_step table, an unroll table, or both")
        return self


class CircuitRecipe(Recipe):
    task: TaskSettings = TaskSettings()
    model: Architecture = NodeModel()
    stages: Annotated[dict[str, CircuitStage], Field(min_length=1)]

    @classmethod
    def prepared(cls, settings: dict[str, Any]) -> dict[str, Any]:
        task = settings.get("task", {})
        if isinstance(task, dict) and not task.keys() <= TaskSettings.model_fields.keys():
            validate(cls, settings | {"task": task | {"tables": None}})  # The key is the cause.
        return settings | {"task": with_plain_tables(task)}

    def read_data(self) -> Any:
        from keras_lss.tasks.circuits.examples import GivenCircuits

        return GivenCircuits.read(Path(self.run.data or ""), self)

    def with_data(self, task_keys: Mapping[str, Any]) -> Self:
        settings = self.model_dump(exclude_none=True)
        settings["task"] |= {key: task_keys[key] for key in ("nodes", "max_depth", "leaves")}
        for stage in settings["stages"].values():
            for examples in (stage[kind] for kind in ("one_step", "unroll") if kind in stage):
                for key in ("nodes", "leaves", "min_nodes", "max_depth"):  # For drawn circuits.
                    examples.pop(key, None)
        return validate(type(self), settings)

    def batch_bytes(self, examples: Any, with_activations: bool) -> float:
        model, nodes, iterations = self.model, examples.nodes or self.task.nodes, 1
        if isinstance(examples, CircuitUnroll) and isinstance(model, LatentModel):
            depth = examples.max_depth or self.task.max_depth
            iterations = examples.iterations or depth + ITERATIONS_PAST_DEPTH
        drawn = examples.circuits_to_draw(nodes) * nodes * (100 + iterations * self.task.modulus)
        positions, work = examples.row_length or nodes * model.positions_a_node, model.workload
        iterations = min(iterations, getattr(examples, "gradient_iterations", None) or iterations)
        kept = iterations * positions * (work.activations + work.heads * positions)
        return drawn + with_activations * 4 * examples.circuits * kept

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
    def _examples_suit_the_model(self) -> Self:
        latent = isinstance(self.model, LatentModel)
        if self.loss.number_weight != 1 and not isinstance(self.model, ChainOfThoughtModel):
            raise ValueError('loss.number_weight needs model.kind = "cot"')
        for key, examples in self.all_examples():
            if examples.row_length and not getattr(self.model, "mixing", 0):
                raise ValueError(f'{key}.row_length needs model.kind = "cot" with model.mixing')
            if examples.sample_tokens and not isinstance(self.model, FactorModel):
                raise ValueError(f'{key}.sample_tokens needs model.block = "factors"')
            if examples.faulty and not (latent and self.loss.sees_depths):
                raise ValueError(f"{key}.faulty needs a latent model and the supervised loss")
            if getattr(examples, "pool", None) and not latent:
                raise ValueError(f"{key}.pool needs a latent model")
            if getattr(examples, "pool", None) and examples.faults == "latest":
                raise ValueError(f'{key}.pool and faults = "latest" exclude each other')
        return self


def _check_table(key: str, rows: list[list[int]], size: int) -> None:
    if len(rows) != size:
        raise ValueError(f"{key} has {len(rows)} rows, and task.modulus asks for {size}")
    for left, row in enumerate(rows):
        if len(row) != size:
            raise ValueError(
                f"{key} is ragged: the row of symbol {left} has {len(row)} entries, not {size}"
            )
        if min(row) < 0 or max(row) >= size:
            right = next(place for place, entry in enumerate(row) if not 0 <= entry < size)
            raise ValueError(
                f"{key}: the entry for ({left}, {right}) is {row[right]}, "
                f"out of the range 0 to {size - 1}"
            )
