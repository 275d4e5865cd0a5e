"""The [task] table. A built-in task is imported only when a recipe names it."""

import hashlib
import json
import re
from collections.abc import Mapping
from functools import cached_property
from pkgutil import resolve_name
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, JsonValue, model_validator

from keras_lss.errors import InputError, located
from keras_lss.recipe.table import (
    Keys,
    Options,
    Positive,
    Size,
    Table,
    construct,
    is_import_path,
    named_part,
)
from keras_lss.runtime.machine import MAX_MODULUS, MAX_NODES
from keras_lss.tasks.base import BaseTask, Dataset
from keras_lss.tasks.circuits.circuit import (
    MAX_OPERANDS,
    MODULUS,
    OPERATORS,
    Signature,
    describe_task,
)
from keras_lss.tasks.circuits.tables import with_plain_tables
from keras_lss.tasks.circuits.task import Arithmetic, CircuitTask, Tables
from keras_lss.tasks.datasets import function_task, name_of
from keras_lss.tasks.given import FUNCTIONS, Function

TASKS = {
    "circuits": "circuits.task.CircuitTask",
    "arrays": "given.Arrays",
    "open_ended": "given.OpenEnded",
    "text": "given.Text",
    "maze": "grids.routes.Maze",
    "shortest_path": "grids.routes.ShortestPath",
    "sudoku": "grids.sudoku.Sudoku",
    "chomsky": "chomsky.Chomsky",
    "graphs": "graphs.task.Graphs",
    "bfs": "graphs.algorithms.BreadthFirst",
    "mis": "graphs.algorithms.IndependentSet",
}
_WORD = re.compile(r"[A-Z][A-Z0-9_]*")


def task_class(kind: object) -> Any:
    """`None` for a user's task, which is imported only with consent."""
    known = isinstance(kind, str) and kind in TASKS
    return resolve_name(f"keras_lss.tasks.{TASKS[str(kind)]}") if known else None


class ClassTable(Table):
    """The [task] table of anything but circuits."""

    usual: ClassVar[Keys] = {}  # What commands default to, if not the training size.
    is_the_papers: ClassVar[bool] = False

    kind: Annotated[str, named_part(*TASKS)]
    """A built-in task, or the import path of your own class or `draw` function."""
    size: Size | None = None
    """Of the largest training example: a length, a grid's side, or a graph's nodes."""
    options: Options = None
    """The arguments of the task's constructor."""

    @cached_property
    def task(self) -> BaseTask:
        with located(f"task.kind {self.kind}"):
            drawn = self.imports and function_task(self.kind, self.size, self.options or {})
            task = drawn or construct(task_class(self.kind) or self.kind, self.options, BaseTask)  # type: ignore[type-abstract]
            task.check_settings()
        return task

    def __getstate__(self) -> Keys:
        """A task need not pickle, so the process of a study's run makes its own."""
        return super().__getstate__() | {"__dict__": {k: v for k, v in self if k != "task"}}

    @property
    def imports(self) -> list[str]:
        return [self.kind] if is_import_path(self.kind) else []

    @property
    def given_only(self) -> bool:
        """As the task's, which cannot be made before its data are read."""
        return getattr(task_class(self.kind), "given_only", False)

    @property
    def description(self) -> tuple[str, object]:
        """Words for a report, and whatever else tells two tasks apart."""
        return f"{self.kind} {self.options or ''}".strip(), None

    def config(self) -> dict[str, JsonValue]:
        """What a model stores of it."""
        keys = self.model_dump(mode="json", exclude_none=True)
        if self.kind in FUNCTIONS:  # So that the model opens without the function.
            keys |= {key: getattr(self.task, key) for key in ("kind", "options")}
        return keys


class CircuitTable(Table):
    """The [task] table of circuits."""

    usual: ClassVar[Keys] = {
        **{"eval": (32, 128), "compare": (32, 64, 128, 256), "generate": None},
        **{"stress": 128, "stress_count": 1_024, "interpret": 256},
    }
    imports: ClassVar[tuple[str, ...]] = ()
    given_only: ClassVar[bool] = False

    kind: Literal["circuits"] = "circuits"
    modulus: Annotated[int, Field(ge=2, le=MAX_MODULUS)] = MODULUS
    operators: Annotated[tuple[str, ...], Field(min_length=1, strict=False)] = OPERATORS
    """Any of `"ADD"`, `"SUB"`, `"MUL"`, and the names of `tables`."""
    max_operands: Annotated[int, Field(ge=2, le=MAX_OPERANDS)] = MAX_OPERANDS
    tables: dict[str, list[list[int]]] | None = None
    """Your own operators. Each is a table, or the path of a file that holds one."""
    nodes: Annotated[int, Field(ge=2, le=MAX_NODES)] = 32
    """The size of the largest training circuit."""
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
        """Whether the published curves may stand beside a model of it."""
        return self.signature == Signature()

    @property
    def description(self) -> tuple[str, object]:
        words = "" if self.tables else f", with {', '.join(self.operators)}"
        return describe_task(self.modulus, self.signature.words) + words, self.signature

    def config(self) -> dict[str, JsonValue]:
        of_training = {"nodes", "leaves", "max_depth"}
        return self.model_dump(mode="json", exclude=of_training, exclude_none=True)

    @model_validator(mode="before")
    @classmethod
    def _with_plain_tables(cls, keys: object) -> object:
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


TaskTable = ClassTable | CircuitTable


def task_table(keys: object) -> object:
    """The checked [task] table."""
    circuits = isinstance(keys, Mapping) and keys.get("kind", "circuits") == "circuits"
    table = CircuitTable if circuits else ClassTable
    return keys if isinstance(keys, Table) else table.model_validate(keys)


def keys_of(task: BaseTask | Dataset | Function) -> dict[str, object]:
    """The [task] table that names a task which is given as an object."""
    if isinstance(task, Dataset):
        return {"kind": task.kind, **task.task_keys}
    if isinstance(task, CircuitTask):
        keys = {"kind": "circuits", "modulus": task.modulus, "operators": task.operators}
        tables = getattr(task, "tables", None)
        return keys | {"max_operands": task.signature.max_operands, "tables": tables}
    if callable(task) and not isinstance(task, BaseTask | type):
        return {"kind": name_of(task)}
    if not isinstance(task, BaseTask):
        kinds = "a TextTask, an ArrayTask, a function draw(rng, size) or a parts.Task"
        raise InputError(f"task takes {kinds}, not {type(task).__name__}")
    path = f"{type(task).__module__}.{type(task).__qualname__}"
    kind = next((name for name, each in TASKS.items() if path == f"keras_lss.tasks.{each}"), path)
    return {"kind": kind} | {key: getattr(task, key, None) for key in ("options", "size")}
