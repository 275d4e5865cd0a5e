"""Sudoku. An input is a clue from 1 to 9, or 0 for a blank; the answer d − 1 is the digit d."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_lss.errors import InputError, located
from keras_lss.runtime.files import Readable, content_lines, open_text, source_name, source_of
from keras_lss.tasks.base import ABSENT, Ending, Solution
from keras_lss.tasks.files import open_array, read_split
from keras_lss.tasks.grids import tables
from keras_lss.tasks.grids.sudoku_generator import UNITS, hard_puzzles, minimal_puzzles
from keras_lss.tasks.task import Example, Task

_BANK_SEED = [0, 0, 81]  # No seed of `generate` gives this stream.
_MADE_FOR_EACH_KEPT = 6
_FEWEST_CLUES = 17
_CELL_PIXELS, _MARGIN_PIXELS = 44, 2
_CLUE_PAPER, _INK, _FOUND_INK, _WRONG_INK = "#e4e8ee", "#262a36", "#0072b2", "#cc0066"

_LONGEST_LINE = 10_000
_MOST_RULES = 1_000
_MOST_UNPARTED = 5_000
_COMMENT = re.compile(r"(#|//|^\s*(Grid \d+|\[Puzzle\])\s*$).*")  # Project Euler's and .sdk titles.
_LAYOUT = r"\s,;|+=\[\]\"'\u2500-\u257f-"  # With the characters that draw boxes.
_STRAY = re.compile(rf"[^0-9._{_LAYOUT}]")
_RULE = re.compile(rf"[.:*]?[{_LAYOUT}]*(--[.:*][{_LAYOUT}]*)*")  # As in .---.---.---.
_FLOAT = re.compile(r"(?<![\w.])(\d)\.0+(e\+00)?(?![\w.])")  # As pandas and NumPy write a digit.
_WHOLE_GRID = re.compile(r"""[^\s,;:|"']{70,}""")  # Longer than a rating, a name or a hash.

Pair = tuple[np.ndarray, np.ndarray]  # Puzzles and their answers.
Row = tuple[list[int], int]  # With its line.


class Puzzle(NamedTuple):
    x: np.ndarray
    solution: np.ndarray | None
    place: str


@dataclass(frozen=True)
class FilledGrid(Solution):
    """`grid` is the 81 digits that the model gave, with `.` where it stayed empty.

    `converged` is true only if the model stopped by its rule on a grid that keeps the clues and
    the rules. If it did not, `problem` says why.
    """

    grid: str
    problem: str | None

    def as_dict(self) -> dict[str, object]:
        return {"grid": self.grid, "iterations": self.iterations, "converged": self.converged}


class Sudoku(Task):
    """Training draws from `bank` hard puzzles, which are made once and are the same in each run."""

    symbols = 9
    input_symbols = 10
    symbol_names = tuple("123456789")
    positions = "grid"

    def __init__(self, bank: int = 4096) -> None:
        if type(bank) is not int or not 0 < bank <= 2**20:
            raise InputError(f"bank is a whole number from 1 to {2**20:,}, not {bank!r}")
        self.bank = bank

    def draw(self, rng: np.random.Generator, size: int, count: int) -> Pair:
        _refuse_other_shapes((size, size))
        return _as_examples(*minimal_puzzles(rng, count))

    def draw_for_training(self, rng: np.random.Generator, size: int, count: int) -> Pair:
        _refuse_other_shapes((size, size))
        (x, y), rows = _bank(self.bank), rng.integers(self.bank, size=count)
        return x[rows], y[rows]

    def check(self, x: np.ndarray) -> None:
        _refuse_other_shapes(x.shape)
        if clash := _first_clash(x):
            raise InputError(f"the clues clash: {clash}")

    def parse(self, text: str) -> np.ndarray:
        found = [puzzle.x for puzzle in read_puzzles(io.StringIO(text, newline=None))]
        if len(found) != 1:
            raise InputError(f"expected one puzzle, not {len(found)}")
        return found[0]

    def read(self, path: Path, **flags: object) -> Iterator[Example]:
        """A solution beside a puzzle becomes its `y`."""
        if path.suffix.lower() == ".npz":
            yield from super().read(path)
            return
        for x, digits, place in _puzzles_in(path):
            place = f"{source_name(path)}: {place}"
            if digits is not None:
                with located(place):
                    self.check(x)
                    if fault := _fault(x, digits):
                        raise InputError(f"the solution beside the puzzle is wrong: {fault}")
            yield Example(x, None if digits is None else digits - 1, place)

    def to_text(self, example: Example) -> str:
        return as_line(example.x)

    def max_iterations(self, x: np.ndarray) -> int:
        return 4096

    def is_right(self, x: np.ndarray, y: np.ndarray | None, values: np.ndarray) -> bool:
        return _fault(x, values + 1) is None

    def solution(self, x: np.ndarray, ending: Ending) -> FilledGrid:
        values = super().solution(x, ending).values
        problem = (
            None if ending.stopped else "the model had not stopped by the last iteration allowed"
        )
        if empty := np.count_nonzero(values == ABSENT):
            early = ending.iterations < self.max_iterations(x)
            advice = (
                "allow it more iterations"
                if early
                else "the puzzle is too hard for it, or has no solution"
            )
            if (clues := np.count_nonzero(x)) < _FEWEST_CLUES:
                advice = (
                    f"it learned on puzzles with just one solution, which takes at least "
                    f"{_FEWEST_CLUES} clues, and this one has {clues}"
                )
            problem = f"the model left {empty} of the 81 cells empty; {advice}"
        elif fault := _fault(x, values + 1):
            problem = f"the model's grid is wrong: {fault}"
        return FilledGrid(values, ending.iterations, not problem, as_line(values + 1), problem)

    def show(self, x: np.ndarray, values: np.ndarray) -> str:
        return as_rows(values + 1)

    def cell_layout(self, symbol: int, place: tuple[int, ...]) -> dict[str, object]:
        spaced = [along + along // 3 / 6 for along in place]  # With a gap between boxes.
        return {"place": spaced} | ({"given": str(symbol), "shade": "light"} if symbol else {})

    def picture(self, x: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Clues are shaded. A digit that clashes with another, or replaces a clue, is red."""
        from PIL import Image, ImageDraw, ImageFont

        digits, edges = values + 1, [_MARGIN_PIXELS + _CELL_PIXELS * n for n in range(10)]
        wrong = (digits > 0) & (x > 0) & (digits != x)
        wrong.flat[UNITS[_repeated(digits)]] = True
        image = Image.new("RGB", (edges[-1] + _MARGIN_PIXELS + 1,) * 2, "white")
        pen, font = ImageDraw.Draw(image), ImageFont.load_default(0.65 * _CELL_PIXELS)
        for (row, column), digit in np.ndenumerate(np.where(digits > 0, digits, x)):
            left, top, is_clue = edges[column], edges[row], x[row, column] > 0
            square = left, top, left + _CELL_PIXELS, top + _CELL_PIXELS
            pen.rectangle(square, _CLUE_PAPER if is_clue else None, "darkgrey")
            ink = _WRONG_INK if wrong[row, column] else _INK if is_clue else _FOUND_INK
            centre = left + _CELL_PIXELS / 2, top + _CELL_PIXELS / 2
            pen.text(centre, str(digit or ""), ink, font, "mm")
        for edge in edges[::3]:
            pen.line((edge, 0, edge, image.height), _INK, 3)
            pen.line((0, edge, image.width, edge), _INK, 3)
        return np.asarray(image)


def _puzzles_in(path: Path) -> Iterator[Puzzle]:
    if path.is_dir():
        inputs, labels = read_split(path)
        with located(path):  # HRM's tokens are the digits plus 1.
            grids = zip(tables.as_squares(inputs) - 1, tables.as_squares(labels) - 1, strict=True)
        yield from (Puzzle(x, y, f"example {number}") for number, (x, y) in enumerate(grids, 1))
    elif path.suffix.lower() == ".npy":
        with located(path):
            if (clues := open_array(path)).shape[-2:] != (9, 9) and clues.shape[-1:] != (81,):
                raise InputError(f"expected puzzles of 9 × 9 or of 81 cells, not {clues.shape}")
        for number, x in enumerate(clues.reshape(-1, 9, 9), 1):
            yield Puzzle(np.array(x), None, f"example {number}")
    else:
        with located(source_name(path)), open_text(source_of(path)) as file:
            yield from read_puzzles(file)


@cache
def _bank(count: int) -> Pair:
    rng = np.random.default_rng(_BANK_SEED)
    return _as_examples(*hard_puzzles(rng, count, among=count * _MADE_FOR_EACH_KEPT))


def _as_examples(puzzles: np.ndarray, solutions: np.ndarray) -> Pair:
    return puzzles.reshape(-1, 9, 9), solutions.reshape(-1, 9, 9) - 1


def _refuse_other_shapes(shape: tuple[int, ...]) -> None:
    if shape != (9, 9):
        raise InputError(f"a Sudoku is 9 × 9, not {shape[0]} × {shape[1]}")


def _repeated(digits: np.ndarray) -> np.ndarray:
    """[27, 9]: whether each cell of each unit holds a digit that another there holds too."""
    held = digits.ravel()[UNITS]
    return (held > 0) & ((held[:, :, None] == held[:, None]).sum(axis=-1) > 1)


def _first_clash(digits: np.ndarray) -> str | None:
    for unit, member in np.argwhere(_repeated(digits)):
        cells = UNITS[unit]
        digit = digits.flat[cells[member]]
        first, second, *_ = map(_place, cells[digits.flat[cells] == digit])
        kind = ("row", "column", "box")[unit // 9]
        return f"{kind} {unit % 9 + 1} has {digit} twice, at {first} and at {second}"
    return None


def _place(cell: int | np.integer) -> str:
    return f"row {cell // 9 + 1}, column {cell % 9 + 1}"


def _fault(x: np.ndarray, digits: np.ndarray) -> str | None:
    for cell in np.flatnonzero((digits < 1) | (digits > 9)):
        return f"it has no digit at {_place(cell)}"
    for cell in np.flatnonzero((x > 0) & (digits != x)):
        return f"it changes the clue at {_place(cell)}"
    return _first_clash(digits)


def read_puzzles(file: Readable) -> Iterator[Puzzle]:
    """Each is nine lines of 9 cells, one line with 81, or a row of a table under its header."""
    rows: list[Row] = []
    together = previous = bare = 0  # Rows since a gap, the last line, and lines since any cell.
    lines = content_lines(file, _LONGEST_LINE, ("#", "//"))
    for number, line in lines:
        text = _COMMENT.sub("", line.rstrip("\n"))
        if not rows and tables.is_header(text):
            yield from (_on_one_line(*row) for row in tables.read_table(text, lines))
            return
        fields = [] if _RULE.fullmatch(text.strip()) else _WHOLE_GRID.findall(text)
        with located(f"line {number}"):
            cells = _cells(fields[0] if fields else text)
            if (bare := 0 if cells else bare + 1) > _MOST_RULES or len(rows) > 9 * _MOST_UNPARTED:
                raise InputError(
                    f"over the limit of {_MOST_RULES:,} lines with no cell, "
                    f"or of {_MOST_UNPARTED:,} grids with no blank line between them"
                )
            if len(fields) > 2:
                raise InputError(f"has {len(fields)} grids; expected a puzzle and its solution")
        if len(cells) == 81 or number > previous + 1:
            # Blank lines may also stand between a grid's bands, or between all of its rows.
            if len(cells) == 81 or len(rows) % 9 == 0 or (together > 1 and len(rows) % 3):
                yield from _grids(rows)
                rows = []
            together = 0
        previous = number
        if len(cells) == 9:
            rows.append((cells, number))
            together += 1
        elif cells:
            yield _on_one_line(number, *(fields or [text]))
    yield from _grids(rows)


def _on_one_line(number: int, clues: str, solution: str = "") -> Puzzle:
    def grid(text: str) -> np.ndarray:
        if len(cells := _cells(text)) != 81:
            raise InputError(f"has {len(cells)} cells; a puzzle on one line has 81")
        return np.reshape(cells, (9, 9))

    with located(place := f"line {number}"):
        return Puzzle(grid(clues), grid(solution) if solution.strip() else None, place)


def _cells(line: str) -> list[int]:
    line = _FLOAT.sub(r"\1", line)
    found = [field.strip(' "') for field in tables.fields_of(line, tables.delimiter_of(line))]
    # A spreadsheet leaves a blank's field empty.
    if len(found) not in (9, 81) or not all(re.fullmatch("[0-9._]?", field) for field in found):
        if _RULE.fullmatch(line.strip()) and line.strip() != ".":
            return []
        if stray := _STRAY.search(line):
            raise InputError(
                f"character {stray.start() + 1} is {stray[0]!r}; "
                "a cell is 1 to 9, or . or 0 for a blank"
            )
        found = re.findall("[0-9._]", line)
    if len(found) not in (9, 81):
        raise InputError(f"has {len(found)} cells; a puzzle on one line has 81, and a row has 9")
    return [int(cell) if cell.isdigit() else 0 for cell in found]


def _grids(rows: list[Row]) -> Iterator[Puzzle]:
    """None is given unless all are whole: one missing row would shift the rest."""
    if len(rows) % 9:
        raise InputError(f"lines {rows[0][1]} to {rows[-1][1]}: a grid has 9 rows, not {len(rows)}")
    for first in range(0, len(rows), 9):
        clues = np.array([cells for cells, _ in rows[first : first + 9]])
        yield Puzzle(clues, None, f"line {rows[first][1]}")


def as_line(grid: np.ndarray) -> str:
    return "".join(".123456789"[digit] for digit in grid.ravel())


def as_rows(grid: np.ndarray) -> str:
    band = "{} {} {} | {} {} {} | {} {} {}\n" * 3
    return "------+-------+------\n".join([band] * 3).format(*as_line(grid)).rstrip()
