"""Sudoku puzzles as people type and save them. A grid is [9, 9], with 0 for a blank."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keras_lss.errors import InputError, located
from keras_lss.runtime.files import Readable, content_lines
from keras_lss.tasks.grids import tables

_LONGEST_LINE = 10_000
_MOST_RULES = 1_000
_MOST_UNPARTED = 5_000
_COMMENT = re.compile(r"(#|//|^\s*(Grid \d+|\[Puzzle\])\s*$).*")  # Project Euler's and .sdk titles.
_LAYOUT = r"\s,;|+=\[\]\"'\u2500-\u257f-"  # With the characters that draw boxes.
_STRAY = re.compile(rf"[^0-9._{_LAYOUT}]")
_RULE = re.compile(rf"[.:*]?[{_LAYOUT}]*(--[.:*][{_LAYOUT}]*)*")  # As in .---.---.---.
_FLOAT = re.compile(r"(?<![\w.])(\d)\.0+(e\+00)?(?![\w.])")  # As pandas and NumPy write a digit.
_WHOLE_GRID = re.compile(r"""[^\s,;:|"']{70,}""")  # Longer than a rating, a name or a hash.

Row = tuple[list[int], int]  # With its line.


class Puzzle(NamedTuple):
    x: np.ndarray
    solution: np.ndarray | None
    place: str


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
