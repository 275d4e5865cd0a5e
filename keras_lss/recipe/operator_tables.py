"""Turn the ways of writing an operator into rows: a CSV file, a function, an array, a built-in."""

import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from keras_lss.circuits.circuit import MODULUS, OPERATORS
from keras_lss.errors import InputError, located, users_code
from keras_lss.limits import MAX_MODULUS
from keras_lss.tasks.table_files import read_table

_BUILT_IN = dict(zip(OPERATORS, (operator.add, operator.sub, operator.mul), strict=True))


def with_plain_tables(task: Any) -> Any:
    """`task` is an unchecked [task] table. What makes no sense here is left for the check."""
    if not isinstance(task, dict) or not isinstance(tables := task.get("tables"), dict):
        return task
    size, names = task.get("modulus", MODULUS), task.get("operators", list(tables))
    if not (tables and type(size) is int and 2 <= size <= MAX_MODULUS):
        return task

    def reduced(function: Callable[[int, int], int]) -> Callable[[int, int], int]:
        return lambda left, right: function(left, right) % size

    listed = names if isinstance(names, list | tuple) else ()
    built_in = {name: reduced(f) for name, f in _BUILT_IN.items() if name in listed}
    plain = {name: _rows(name, table, size) for name, table in (built_in | tables).items()}
    return task | {"operators": names, "tables": plain}


def _rows(name: str, table: Any, size: int) -> Any:
    key = f"task.tables.{name}"
    if isinstance(table, str | Path):
        with located(key):
            return read_table(Path(table), size)
    if callable(table):
        with users_code(key):
            return [[_symbol(table, left, right) for right in range(size)] for left in range(size)]
    return table.tolist() if isinstance(table, np.ndarray) else table


def _symbol(function: Callable[[int, int], Any], left: int, right: int) -> int:
    result = function(left, right)
    if not isinstance(result, int | np.integer | np.bool_):
        raise InputError(f"gives {result!r:.40} for ({left}, {right}), which is not an integer")
    return int(result)
