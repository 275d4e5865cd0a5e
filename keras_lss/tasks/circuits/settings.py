"""A recipe for circuits: the symbols and operators, and the circuits that training sees."""

import hashlib
import json
import re
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from keras_lss.recipe.models import LatentModel
from keras_lss.recipe.settings import Examples, Recipe, Stage, TaskTable, Unroll
from keras_lss.recipe.table import Positive, Share, Weight
from keras_lss.runtime.limits import DEFAULT_MAX_NODES, MAX_MODULUS, MAX_NODES
from keras_lss.tasks.circuits.circuit import (
    MAX_OPERANDS,
    MODULUS,
    OPERATORS,
    Batch,
    Signature,
    describe_task,
)
from keras_lss.tasks.circuits.examples import GivenCircuits, training_batch
from keras_lss.tasks.circuits.models import (
    ITERATIONS_PAST_DEPTH,
    ChainOfThoughtModel,
    FactorModel,
    UserBlockModel,
)
from keras_lss.tasks.circuits.tables import with_plain_tables
from keras_lss.tasks.circuits.task import Arithmetic, CircuitTask, Tables

_STORED_KEYS = {"modulus", "operators", "max_operands", "tables"}  # With a model.
_FEWEST_TOKENS_A_NODE = 8
_WORD = re.compile(r"[A-Z][A-Z0-9_]*")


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


class CircuitTable(TaskTable):
    stage_table = CircuitStage
    own_block_table = UserBlockModel
    usual = {
        **{"eval": (32, 128), "compare": (32, 64, 128, 256), "generate": None},
        **{"stress": 128, "stress_count": 1_024, "interpret": 256},
    }

    kind: Literal["circuits"] = "circuits"
    modulus: Annotated[int, Field(ge=2, le=MAX_MODULUS)] = MODULUS
    operators: Annotated[tuple[str, ...], Field(min_length=1, strict=False)] = OPERATORS
    max_operands: Annotated[int, Field(ge=2, le=MAX_OPERANDS)] = MAX_OPERANDS
    tables: dict[str, list[list[int]]] | None = None
    nodes: Annotated[int, Field(ge=2, le=MAX_NODES)] = 32
    leaves: Positive = 6
    max_depth: Positive = 6

    @property
    def size(self) -> int:
        return self.nodes

    @cached_property
    def signature(self) -> Signature:
        if not self.tables:
            return Signature(self.modulus, None, self.max_operands)
        digest = hashlib.sha256(json.dumps(self.tables, sort_keys=True).encode()).hexdigest()
        return Signature(self.modulus, self.operators, self.max_operands, digest[:16])

    @cached_property
    def task(self) -> CircuitTask:
        if self.tables:
            return Tables(self.signature, [self.tables[name] for name in self.operators])
        return Arithmetic(self.signature, self.operators)

    @property
    def is_the_papers(self) -> bool:
        return self.signature == Signature()

    @property
    def description(self) -> tuple[str, object]:
        words = "" if self.tables else f", with {', '.join(self.operators)}"
        return describe_task(self.modulus, self.signature.words) + words, self.signature

    def config(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include=_STORED_KEYS, exclude_none=True)

    def check(self, recipe: Recipe) -> None:
        _within_the_task(recipe)
        _enough_names(recipe)
        _examples_suit_the_model(recipe)

    def read_data(self, path: Path, spec: Any) -> GivenCircuits:
        return GivenCircuits.read(path, spec)

    def take_data(self, settings: dict[str, Any], task_keys: Any) -> None:
        settings["task"] |= {key: task_keys[key] for key in ("nodes", "max_depth", "leaves")}
        for stage in settings["stages"].values():
            for examples in (stage[kind] for kind in ("one_step", "unroll") if kind in stage):
                for key in ("nodes", "leaves", "min_nodes", "max_depth"):  # For drawn circuits.
                    examples.pop(key, None)

    def training_batch(
        self, rng: np.random.Generator, recipe: Recipe, stage: Any, done: float, given: Any
    ) -> dict[str, Batch]:
        return training_batch(rng, recipe, stage, done, given)

    def batch_bytes(self, recipe: Recipe, examples: Any, given: Any, on_host: bool) -> float:
        model, nodes, iterations = recipe.model, examples.nodes or self.nodes, 1
        if isinstance(examples, CircuitUnroll) and isinstance(model, LatentModel):
            depth = examples.max_depth or self.max_depth
            iterations = examples.iterations or depth + ITERATIONS_PAST_DEPTH
        drawn = examples.circuits_to_draw(nodes) * nodes * (100 + iterations * self.modulus)
        positions, work = examples.row_length or nodes * model.positions_a_node, model.workload
        iterations = min(iterations, getattr(examples, "gradient_iterations", None) or iterations)
        kept = iterations * positions * (work.activations + work.heads * positions)
        return drawn + on_host * 4 * examples.circuits * kept

    @model_validator(mode="before")
    @classmethod
    def _with_plain_tables(cls, keys: Any) -> Any:
        if isinstance(keys, dict) and not keys.keys() <= cls.model_fields.keys():
            return keys | {"tables": None}  # The misspelt key is the cause.
        return with_plain_tables(keys)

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


def _within_the_task(recipe: Any) -> None:
    if recipe.task.leaves >= recipe.task.nodes:
        raise ValueError("task.leaves must be less than task.nodes")
    for key, examples in recipe.all_examples():
        nodes = examples.nodes or recipe.task.nodes
        if nodes > recipe.task.nodes:
            raise ValueError(f"{key}.nodes exceeds task.nodes")
        if (examples.min_nodes or 0) > nodes:
            raise ValueError(f"{key}.min_nodes exceeds {key if examples.nodes else 'task'}.nodes")
        if (examples.leaves or recipe.task.leaves) >= nodes:
            raise ValueError(f"{key} needs more nodes than leaves")
        if not any(examples.operand_weights[: recipe.task.max_operands]):
            raise ValueError(f"{key}.operand_weights are all zero up to task.max_operands")
        if (examples.max_depth or 0) > recipe.task.max_depth:
            raise ValueError(f"{key}.max_depth exceeds task.max_depth")


def _enough_names(recipe: Any) -> None:
    capacity = recipe.model.name_capacity
    if (largest := max([recipe.task.nodes, *recipe.validation.sizes])) > capacity:
        raise ValueError(f"model.name_capacity is too small for circuits of {largest} nodes")
    whole_code = capacity >= DEFAULT_MAX_NODES and capacity.bit_count() == 1
    if not whole_code and any(stage.similar_names for stage in recipe.stages.values()):
        raise ValueError(
            f"similar_names needs model.name_capacity = {DEFAULT_MAX_NODES}, "
            "or a higher power of two"
        )


def _examples_suit_the_model(recipe: Any) -> None:
    latent = isinstance(recipe.model, LatentModel)
    if recipe.loss.number_weight != 1 and not isinstance(recipe.model, ChainOfThoughtModel):
        raise ValueError('loss.number_weight needs model.kind = "cot"')
    for key, examples in recipe.all_examples():
        if examples.row_length and not getattr(recipe.model, "mixing", 0):
            raise ValueError(f'{key}.row_length needs model.kind = "cot" with model.mixing')
        if examples.sample_tokens and not isinstance(recipe.model, FactorModel):
            raise ValueError(f'{key}.sample_tokens needs model.block = "factors"')
        if examples.faulty and not (latent and recipe.loss.sees_depths):
            raise ValueError(f"{key}.faulty needs a latent model and the supervised loss")
        if getattr(examples, "pool", None) and not latent:
            raise ValueError(f"{key}.pool needs a latent model")
        if getattr(examples, "pool", None) and examples.faults == "latest":
            raise ValueError(f'{key}.pool and faults = "latest" exclude each other')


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
