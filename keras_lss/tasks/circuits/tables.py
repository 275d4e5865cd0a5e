"""An operator's table, from a function, an array, or a file as people and their tools save it."""

import csv
import operator
import re
import reprlib
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_lss.errors import InputError, located, users_code
from keras_lss.runtime import progress
from keras_lss.runtime.files import open_text
from keras_lss.runtime.limits import MAX_MODULUS
from keras_lss.tasks.circuits.circuit import MODULUS, OPERATORS

Element = int | str  # As a file writes a symbol. An element's symbol is its place in a list.

_BUILT_IN = dict(zip(OPERATORS, (operator.add, operator.sub, operator.mul), strict=True))

# 7, and also 7.0, 7,0 and 7.000e+00, as spreadsheets and NumPy write it.
_NUMBER = re.compile(r"[-+]?[0-9]{1,18}(?:\.[0-9]*|,[0-9]{1,2})?(?:[eE][-+]?[0-9]{1,2})?")
# A comment (but not #DIV/0!), a code fence, or a rule such as |---|---|.
_REMARK = re.compile(r"\s*+(?:#+(?: |$)|```|(?=.*(?:--|==))[-=+|:\s]*$)")
_STATED_SEPARATOR = re.compile(r'\s*"?sep=(.)', re.IGNORECASE)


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


def _symbol(function: Callable[[int, int], Any], left: int, right: int) -> int:
    result = function(left, right)
    if not isinstance(result, int | np.integer | np.bool_):
        raise InputError(f"gives {result!r:.40} for ({left}, {right}), which is not an integer")
    return int(result)


class Cell(NamedTuple):
    row: int  # As a spreadsheet counts, from 1.
    column: int
    text: str

    @property
    def element(self) -> Element:
        if _NUMBER.fullmatch(self.text):
            number = float(self.text.replace(",", "."))
            return int(number) if number.is_integer() else self.text
        return self.text

    def refusal(self, expected: str) -> InputError:
        found = reprlib.repr(self.text) if self.text else "an empty cell"
        return InputError(
            f"row {self.row}, column {self.column}: expected {expected}, found {found}"
        )


def read_table(path: Path, size: int, named: list[Element] | None = None) -> list[list[int]]:
    """The table over `size` symbols: a row for each left operand, a column for each right one.

    Elements may be numbered from 0 or from 1, or be named by a header row or a label column.
    The first table of a task to name them lists them in `named`, and later ones keep that order.
    """
    limit = 100_000 + 32 * (size + 1) ** 2
    with located(path), open_text(path) as file:
        text = file.read(limit + 1)
        if len(text) > limit:
            raise InputError(f"is far too long for a table of {size} symbols")
        across, down, body = _parts(_rows(text, size), size)
        if across or down:
            elements = _labelled(across or down, [] if named is None else named)
        else:
            elements = _numbered(body, path)
        if elements != list(range(size)):
            pairs = [f"{element} = {symbol}" for symbol, element in enumerate(elements)]
            progress.say(f"note: {path}: the elements become the symbols {_listed(pairs)}")
        symbols = {element: symbol for symbol, element in enumerate(elements)}
        entries = np.array([_symbols(row, symbols) for row in body])
        rows, columns = (
            np.argsort(_symbols(each, symbols) or range(size)) for each in (down, across)
        )
        return entries[np.ix_(rows, columns)].tolist()


def _rows(text: str, size: int) -> list[list[Cell]]:
    """Without titles, footers, comments, empty rows, and empty cells around the table."""
    lines, separator = _lines(text, size)
    rows: list[list[Cell]] = []
    row = 0
    try:
        for row, texts in enumerate(
            csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
        ):
            cells = [Cell(row, column, text.strip()) for column, text in enumerate(texts, 1)]
            while cells and not cells[-1].text:
                cells.pop()
            if cells:
                rows.append(cells)
    except (csv.Error, ValueError) as error:
        raise InputError(f"row {row + 1}: not CSV ({error})") from None
    uses = Counter(cell.text for cells in rows for cell in cells)

    def is_caption(cells: list[Cell]) -> bool:
        """Words that stand nowhere else, and that could be no row of the table."""
        first, *rest = (cell for cell in cells if cell.text)
        unique = all(uses[cell.text] == 1 for cell in (first, *rest))
        fits = size <= 1 + len(rest) <= size + 1
        return isinstance(first.element, str) and (not rest or (unique and not fits))

    kept = [place for place, cells in enumerate(rows) if not is_caption(cells)]
    if not kept:
        raise InputError("the table is empty: it has no row of two or more entries")
    rows = rows[kept[0] : kept[-1] + 1]
    margin = min(next(cell.column for cell in cells if cell.text) for cells in rows) - 1
    return [cells[margin:] for cells in rows]


def _lines(text: str, size: int) -> tuple[list[str], str]:
    """A line for each row, and what separates its cells."""
    lines = ["" if _REMARK.match(line) else line for line in text.split("\n")]
    if stated := _STATED_SEPARATOR.match(lines[0]):
        return ["", *lines[1:]], stated[1]
    if re.search(r"\[\s*+\[", joined := " ".join(lines)):  # As GAP, Python and NumPy print it.
        lines = re.findall(r"\[([^\[\]]*+)\]", joined)
    if size > 2:  # A lone bar sets the labels off, as in Sage's tables.
        lines = [line.replace("|", " ") if line.count("|") == 1 else line for line in lines]
    counts = {sign: sum(sign in line.strip() for line in lines) for sign in ";\t|,"}
    # Commas come last, since they may be decimal commas.
    found = (sign for least in (size, 2) for sign, count in counts.items() if count >= least)
    return lines, next(found, " ")


def _parts(rows: list[list[Cell]], size: int) -> tuple[list[Cell], list[Cell], list[list[Cell]]]:
    """The header row, the label column and the entries. The shape says if the first two exist."""
    if len(rows) == size + 1 and len(rows[0]) == size and all(len(r) > size for r in rows[1:]):
        rows[0].insert(0, Cell(rows[0][0].row, 0, ""))  # R leaves out the corner.
    widths = [len(row) for row in rows]
    width = (
        size if size in widths and size + 1 not in widths else Counter(widths).most_common(1)[0][0]
    )
    for row in rows:
        if len(row) != width:
            raise InputError(
                f"row {row[0].row}, column {row[0].column + min(len(row), width)}: the table is "
                f"ragged: this row has {len(row)} cells, where {width} are expected"
            )
    top, left = len(rows) - size, width - size
    shape = f"has {len(rows)} rows and {width} columns, but the task has {size} symbols"
    if not {top, left} <= {0, 1}:
        raise InputError(f"{shape}; task.modulus sets their number")
    if top and left and isinstance(rows[0][0].element, int):
        raise InputError(f"{shape}; if the first of each are labels, leave the corner empty")
    across, down = rows[0][left:] * top, [row[0] for row in rows[top:]] * left
    for labels in (across, down):
        elements = [cell.element for cell in labels]
        for place, cell in enumerate(labels):
            if cell.element in ("", *elements[:place]):
                raise cell.refusal("a label that differs from those before it")
    if top != left:
        _refuse_stray_entries(across or down, "a header row" if top else "a label column")
    return across, down, [row[left:] for row in rows[top:]]


def _refuse_stray_entries(labels: list[Cell], kind: str) -> None:
    """With no corner to vouch for them, numbers are labels only if they count up from 0 or 1."""
    if all(isinstance(cell.element, int) for cell in labels):
        for number, cell in enumerate(labels, labels[0].element == 1):
            if cell.element != number:
                raise cell.refusal(f"{number:d}, since with {len(labels)} symbols this is {kind}")


def _labelled(labels: list[Cell], named: list[Element]) -> list[Element]:
    """The elements, in the order of their symbols."""
    elements = [cell.element for cell in labels]
    for start in (0, 1):
        if set(elements) == set(numbers := range(start, start + len(elements))):
            return list(numbers)
    named += [] if named else elements
    if set(named) != set(elements):
        raise InputError(f"names other elements than the table before it: {_listed(named)}")
    return named


def _numbered(body: list[list[Cell]], path: Path) -> list[Element]:
    """With no labels, a table counts from 1 only if it has no 0 and does have its own size."""
    used, size = {cell.element for row in body for cell in row}, len(body)
    if all(isinstance(element, str) for element in used):
        raise InputError("names its elements, so it needs a header row that gives their order")
    if used < set(range(1, size + 1)) and size not in used:
        progress.warn(f"{path}: has neither 0 nor {size}, and is read as numbered from 0")
    start = int(size in used and 0 not in used)
    return list(range(start, start + size))


def _symbols(cells: list[Cell], symbols: dict[Element, int]) -> list[int]:
    for cell in cells:
        if cell.element not in symbols:
            raise cell.refusal(f"one of the elements {_listed(list(symbols))}")
    return [symbols[cell.element] for cell in cells]


def _listed(items: list[Any]) -> str:
    return ", ".join(f"{item!s:.40}" for item in items[:24]) + (", …" if items[24:] else "")
