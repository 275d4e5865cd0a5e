"""A recipe's [task] table: the symbols and operators, and the circuits that training sees."""

import hashlib
import json
import re
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field, model_validator

from keras_lss.circuits.circuit import MAX_OPERANDS, MODULUS, OPERATORS, Signature
from keras_lss.recipe.table import Positive, Table
from keras_lss.runtime.limits import MAX_MODULUS, MAX_NODES

if TYPE_CHECKING:
    from keras_lss.circuits.task import Task

_WORD = re.compile(r"[A-Z][A-Z0-9_]*")


class Operations(Table):
    """The part of a task that is stored with a model."""

    modulus: Annotated[int, Field(ge=2, le=MAX_MODULUS)] = MODULUS
    operators: Annotated[tuple[str, ...], Field(min_length=1, strict=False)] = OPERATORS
    max_operands: Annotated[int, Field(ge=2, le=MAX_OPERANDS)] = MAX_OPERANDS
    tables: dict[str, list[list[int]]] | None = None

    @cached_property
    def signature(self) -> Signature:
        if not self.tables:
            return Signature(self.modulus, None, self.max_operands)
        digest = hashlib.sha256(json.dumps(self.tables, sort_keys=True).encode()).hexdigest()
        return Signature(self.modulus, self.operators, self.max_operands, digest[:16])

    @cached_property
    def task(self) -> "Task":
        """For training and scoring. It is imported here, so that solving loads no evaluator."""
        from keras_lss.circuits.task import Arithmetic, Tables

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


class TaskSettings(Operations):
    nodes: Annotated[int, Field(ge=2, le=MAX_NODES)] = 32
    leaves: Positive = 6
    max_depth: Positive = 6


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
