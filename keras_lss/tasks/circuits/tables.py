"""An operator's table, from a function, an array, or a file as people and their tools save it."""

import csv
import operator
import re
import reprlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from keras_lss.errors import InputError, located, refusing, users_code
from keras_lss.runtime import progress
from keras_lss.runtime.files import open_text
from keras_lss.runtime.machine import MAX_MODULUS
from keras_lss.tasks.circuits.circuit import MODULUS, OPERATORS

Element = int | str  # As a file writes a symbol. An element's symbol is its place in a list.
Rows = dict[int, list[Element]]  # By their numbers, as a spreadsheet counts.

_MOST_LINES = 200_000
_BUILT_IN = dict(zip(OPERATORS, (operator.add, operator.sub, operator.mul), strict=True))

# 7, and also 7.0, 7,0 and 7.000e+00, as spreadsheets and NumPy write it.
_NUMBER = re.compile(r"[-+]?\d{1,18}(?:\.[0-9]*|,[0-9]{1,2})?(?:[eE][-+]?[0-9]{1,2})?")
# A comment (but not #DIV/0!), a code fence, or a rule such as |---|---|.
_REMARK = re.compile(r"\s*+(?:#+(?: |$)|```|(?=.*(?:--|==))[-=+|:\s]*$)")


def with_plain_tables(task: object) -> object:
    """`task` is an unchecked [task] table. What makes no sense here is left for the check."""
    if not isinstance(task, dict) or not isinstance(tables := task.get("tables"), dict):
        return task
    size, names = task.get("modulus", MODULUS), task.get("operators", list(tables))
    if not (tables and type(size) is int and 2 <= size <= MAX_MODULUS):
        return task

    def reduced(function: Callable[[int, int], int]) -> Callable[[int, int], int]:
        return lambda left, right: function(left, right) % size

    listed = names if isinstance(names, list | tuple) else ()
    plain = {name: reduced(f) for name, f in _BUILT_IN.items() if name in listed} | tables
    named: list[Element] = []
    for name, table in plain.items():
        with users_code(f"task.tables.{name}"):
            if isinstance(table, str | Path):
                plain[name] = read_table(Path(table), size, named)
            elif callable(table):
                plain[name] = [[_symbol(table, a, b) for b in range(size)] for a in range(size)]
            elif isinstance(table, np.ndarray):
                plain[name] = table.tolist()
    return task | {"operators": names, "tables": plain}


def _symbol(function: Callable[[int, int], object], left: int, right: int) -> int:
    result = function(left, right)
    if not isinstance(result, int | np.integer | np.bool_):
        raise InputError(f"gives {result!r:.40} for ({left}, {right}), which is not an integer")
    return int(result)


def read_table(path: Path, size: int, named: list[Element] | None = None) -> list[list[int]]:
    """The table over `size` symbols: a row for each left operand, a column for each right one.

    Elements may be numbered from 0 or from 1, or be named by a header row or a label column.
    The first table of a task to name them lists them in `named`, and later ones keep that order.
    """
    limit = 100_000 + 32 * (size + 1) ** 2
    with located(path), open_text(path) as file:
        text = file.read(limit + 1)
        if len(text) > limit or text.count("\n") > _MOST_LINES:
            most = f"{limit:,} characters and {_MOST_LINES:,} lines"
            raise InputError(f"is over the limit of {most} for a table of {size} symbols")
        across, down, body = _parts(_rows(text, size), size)
        labels = across or down
        elements = _labelled(labels, [] if named is None else named) if labels else _numbered(body)
        symbols = {element: symbol for symbol, element in enumerate(elements)}
        for number, row in body.items():
            for column, cell in enumerate(row, 1):
                if cell not in symbols:
                    found = reprlib.repr(cell) if cell != "" else "an empty cell"
                    expected = f"expected one of the elements {_listed(elements)}, found {found}"
                    raise InputError(f"row {number}, entry {column}: {expected}")
    if elements != list(range(size)):
        pairs = [f"{element} = {symbol}" for element, symbol in symbols.items()]
        progress.say(f"note: {path}: the elements become the symbols {_listed(pairs)}")
    entries = np.array([[symbols[cell] for cell in row] for row in body.values()])
    rows, columns = (np.argsort([symbols[e] for e in each or elements]) for each in (down, across))
    return entries[np.ix_(rows, columns)].tolist()


def _element(text: str) -> Element:
    whole = _NUMBER.fullmatch(text) and (number := float(text.replace(",", "."))).is_integer()
    return int(number) if whole else text


def _rows(text: str, size: int) -> Rows:
    """Without titles, footers, comments, empty rows, and empty cells around the table."""
    lines = ["" if _REMARK.match(line) else line for line in text.split("\n")]
    if re.search(r"\[\s*+\[", joined := " ".join(lines)):  # As GAP, Python and NumPy print it.
        lines = re.findall(r"\[([^\[\]]*+)\]", joined)
    if size > 2:  # A lone bar sets the labels off, as in Sage's tables.
        lines = [line.replace("|", " ") if line.count("|") == 1 else line for line in lines]
    # Commas come last, since they may be decimal commas.
    signs = (sign for sign in ";\t|," if sum(sign in line.strip() for line in lines) > 1)
    with refusing("is not CSV ({})", csv.Error):
        table = list(csv.reader(lines, delimiter=next(signs, " "), skipinitialspace=True))
    rows: Rows = {}
    kept = []  # Rows that are no title or footer.
    for number, cells in enumerate(table, 1):
        if filled := [at for at, cell in enumerate(cells) if cell.strip()]:
            rows[number] = [_element(cell.strip()) for cell in cells[: filled[-1] + 1]]
            if isinstance(rows[number][filled[0]], int) or len(filled) in (size, size + 1):
                kept.append(number)
    if not kept:
        raise InputError(f"is empty, or has no row of {size} entries; task.modulus is that number")
    rows = {number: row for number, row in rows.items() if kept[0] <= number <= kept[-1]}
    margin = min(next(at for at, cell in enumerate(row) if cell != "") for row in rows.values())
    return {number: row[margin:] for number, row in rows.items()}


def _parts(rows: Rows, size: int) -> tuple[list[Element], list[Element], Rows]:
    """The header row, the label column and the entries. The shape says if the first two exist."""
    first, *others = rows.values()
    if len(others) == len(first) == size and all(len(row) > size for row in others):
        first.insert(0, "")  # R leaves out the corner.
    for number, row in rows.items():
        if len(row) != len(first):
            raise InputError(f"row {number}: has {len(row)} cells, but the first has {len(first)}")
    top, left = len(rows) - size, len(first) - size
    shape = f"has {len(rows)} rows and {len(first)} columns, but the task has {size} symbols"
    if not {top, left} <= {0, 1}:
        raise InputError(f"{shape}; task.modulus sets their number")
    if top and left and isinstance(first[0], int):
        raise InputError(f"{shape}; if the first of each are labels, leave the corner empty")
    body = dict(list(rows.items())[top:])
    across, down = first[left:] * top, [row[0] for row in body.values()] * left
    for labels in filter(None, (across, down)):
        if len(set(labels) - {""}) < size or set(labels) != set(across or down):
            raise InputError(f"the labels {_listed(labels)} do not name each element once")
        # With no corner to vouch for them, numbers are labels only if they count up from 0 or 1.
        counts_up = labels in (list(range(size)), list(range(1, size + 1)))
        if top != left and all(isinstance(label, int) for label in labels) and not counts_up:
            raise InputError(f"{shape}, and {_listed(labels)} do not count up as labels would")
    return across, down, {number: row[left:] for number, row in body.items()}


def _labelled(labels: list[Element], named: list[Element]) -> list[Element]:
    """The elements, in the order of their symbols."""
    for start in (0, 1):
        if set(labels) == set(numbers := range(start, start + len(labels))):
            return list(numbers)
    named += [] if named else labels
    if set(named) != set(labels):
        raise InputError(f"names other elements than the table before it: {_listed(named)}")
    return named


def _numbered(body: Rows) -> list[Element]:
    """With no labels, a table counts from 1 only if it has no 0 and does have its own size."""
    used, size = {cell for row in body.values() for cell in row}, len(body)
    if all(isinstance(element, str) for element in used):
        raise InputError("names its elements, so it needs a header row that gives their order")
    if used <= set(range(1, size)):
        progress.warn(f"a table has neither 0 nor {size}, and is read as numbered from 0")
    start = int(size in used and 0 not in used)
    return list(range(start, start + size))


def _listed(items: Sequence[Element]) -> str:
    return ", ".join(f"{item!s:.40}" for item in items[:24]) + (", …" if items[24:] else "")
