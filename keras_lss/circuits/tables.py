"""An operator's table from a CSV file, as people and their tools save it."""

import csv
import operator
import re
import reprlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_lss.circuits.circuit import MODULUS, OPERATORS
from keras_lss.errors import InputError, located, users_code
from keras_lss.runtime.files import open_text
from keras_lss.runtime.limits import MAX_MODULUS

# 7, and also 7.0, 7,0 and 7.000e+00, as spreadsheets and NumPy write it.
_NUMBER = re.compile(r"[-+]?[0-9]{1,18}(?:\.[0-9]*|,[0-9]{1,2})?(?:[eE][-+]?[0-9]{1,2})?")
_REMARK = re.compile(r"\s*(?:#+(?: |$)|```)")  # A comment or a code fence, but not #DIV/0!.
_STATED_SEPARATOR = re.compile(r'\s*"?sep=(.)', re.IGNORECASE)


class Cell(NamedTuple):
    row: int  # As a spreadsheet counts, from 1.
    column: int
    text: str

    @property
    def place(self) -> str:
        return f"row {self.row}, column {self.column}"

    @property
    def integer(self) -> int | None:
        if not _NUMBER.fullmatch(self.text):
            return None
        number = float(self.text.replace(",", "."))
        return int(number) if number.is_integer() else None


def read_table(path: Path, size: int) -> list[list[int]]:
    """The table over `size` symbols: a row for each left operand, a column for each right one.

    A header row and a label column, if there are any, number the symbols.
    """
    limit = 100_000 + 32 * (size + 1) ** 2
    with located(path), open_text(path) as file:
        text = file.read(limit + 1)
        if len(text) > limit:
            raise InputError(f"is far too long for a table of {size} symbols")
        return [[_entry(cell, size) for cell in row] for row in _body(_rows(text), size)]


def _rows(text: str) -> list[list[Cell]]:
    """Without titles, comments, empty rows, and empty cells around the table."""
    lines = ["" if _REMARK.match(line) else line for line in text.split("\n")]
    if stated := _STATED_SEPARATOR.match(lines[0]):
        separator, lines[0] = stated[1], ""
    else:  # Commas come last, since they may be decimal commas.
        last = next((line.strip() for line in reversed(lines) if re.search("[0-9]", line)), "")
        separator = next((sign for sign in ";\t," if sign in last), " ")
    rows: list[list[Cell]] = []
    row = 0
    try:
        for row, texts in enumerate(
            csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
        ):
            cells = [Cell(row, column, text.strip()) for column, text in enumerate(texts, 1)]
            while cells and not cells[-1].text:
                cells.pop()
            filled = [cell for cell in cells if cell.text]
            if filled and (rows or len(filled) > 1 or filled[0].integer is not None):
                rows.append(cells)
    except (csv.Error, ValueError) as error:
        raise InputError(f"row {row + 1}: not CSV ({error})") from None
    if not rows:
        raise InputError("the table is empty: it has no row of numbers")
    margin = min(next(cell.column for cell in cells if cell.text) for cells in rows) - 1
    return [cells[margin:] for cells in rows]


def _body(rows: list[list[Cell]], size: int) -> list[list[Cell]]:
    """The entries, without labels. The table's shape says whether there are any."""
    if len(rows) == size + 1 and len(rows[0]) == size and all(len(r) > size for r in rows[1:]):
        rows[0].insert(0, Cell(rows[0][0].row, 0, ""))  # R leaves out the corner.
    widths = [len(row) for row in rows]
    width = size if size in widths and size + 1 not in widths else max(widths, key=widths.count)
    for row in rows:
        if len(row) != width:
            column = row[0].column + min(len(row), width)
            raise InputError(
                f"row {row[0].row}, column {column}: the table is ragged: "
                f"this row has {len(row)} cells, where {width} are expected"
            )
    extra = (len(rows) - size, width - size)
    if extra == (0, 0):
        return rows
    if extra == (1, 0):
        _order(rows[0], size, "a header row", shuffled=False)
        return rows[1:]
    if extra == (0, 1):
        _order([row[0] for row in rows], size, "a label column", shuffled=False)
        return [row[1:] for row in rows]
    if extra == (1, 1) and rows[0][0].integer is None:
        across = _order(rows[0][1:], size, "a header row", shuffled=True)
        down = _order([row[0] for row in rows[1:]], size, "a label column", shuffled=True)
        return [[rows[row + 1][column + 1] for column in across] for row in down]
    advice = "; if the first of each are labels, leave the corner empty" if extra == (1, 1) else ""
    raise InputError(
        f"has {len(rows)} rows and {width} columns, but the task has {size} symbols{advice}"
    )


def _order(labels: list[Cell], size: int, kind: str, shuffled: bool) -> list[int]:
    """Where each symbol stands among `labels`, which only an empty corner lets be shuffled."""
    places: dict[int, int] = {}
    for index, cell in enumerate(labels):
        symbol = cell.integer
        if (
            symbol is None
            or symbol in places
            or symbol not in (range(size) if shuffled else [index])
        ):
            raise InputError(
                f"{cell.place}: found {reprlib.repr(cell.text)}; with {size} symbols, this must "
                f"be {kind} that numbers them from 0 to {size - 1}, or there is one too many"
            )
        places[symbol] = index
    return [places[symbol] for symbol in range(size)]


def _entry(cell: Cell, size: int) -> int:
    value = cell.integer
    if value is None:
        found = reprlib.repr(cell.text) if cell.text else "an empty cell"
        raise InputError(f"{cell.place}: expected an integer, found {found}")
    if not 0 <= value < size:
        raise InputError(f"{cell.place}: {cell.text} is outside the symbols 0 to {size - 1}")
    return value


# Turn the ways of writing an operator into rows: a CSV file, a function, an array, a built-in.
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
    plain = {name: _plain_table(name, table, size) for name, table in (built_in | tables).items()}
    return task | {"operators": names, "tables": plain}


def _plain_table(name: str, table: Any, size: int) -> Any:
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
