"""Sudoku puzzles as people type and save them. A grid is [9, 9], with 0 for a blank."""

import re
from collections.abc import Iterator

import numpy as np

from keras_lss.errors import InputError, located
from keras_lss.runtime.files import MAX_SKIPPED_LINES, Readable, numbered_lines

_LONGEST_LINE = 10_000
_COMMENT = re.compile(r"(#|//|^\s*Grid \d+\s*$).*")  # Project Euler numbers its grids so.
_LAYOUT = r"\s,;|+=\[\]\"'\u2500-\u257f-"  # With the characters that draw boxes.
_STRAY = re.compile(rf"[^0-9._{_LAYOUT}]")
_RULE = re.compile(rf"[.:*]?[{_LAYOUT}]*(--[.:*][{_LAYOUT}]*)*")  # As in .---.---.---.
_FIELD = re.compile(r'[ "]*([0-9._]?)[ "]*')

Row = tuple[list[int], int]  # With its line.


def read_grids(file: Readable) -> Iterator[tuple[np.ndarray, int]]:
    """Each puzzle, with the line that it starts on. It is one line of 81 cells, or nine of 9."""
    rows: list[Row] = []
    together = last_read = 0  # Rows since a blank line, and the last line that held cells.
    for number, line in numbered_lines(file, _LONGEST_LINE):
        with located(f"line {number}"):
            cells = _cells(_COMMENT.sub("", line.rstrip("\n")))
            if number - (last_read := number if cells else last_read) > MAX_SKIPPED_LINES:
                raise InputError("the file is nearly all blank lines and comments")
        if len(cells) == 9:
            rows.append((cells, number))
            together += 1
        elif cells or not line.strip(" \n"):
            # Blank lines may also stand between a grid's bands, or between all of its rows.
            if cells or len(rows) % 9 == 0 or (together > 1 and len(rows) % 3):
                yield from _grids(rows)
                rows = []
            together = 0
        if len(cells) == 81:
            yield np.reshape(cells, (9, 9)), number
    yield from _grids(rows)


def _cells(line: str) -> list[int]:
    fields = [_FIELD.fullmatch(field) for field in re.split("[,;\t]", line)]
    if len(fields) in (9, 81) and all(fields):  # A spreadsheet leaves a blank's field empty.
        found = [field[1] for field in fields if field]
    elif _RULE.fullmatch(line.strip()) and line.strip() != ".":
        return []
    elif stray := _STRAY.search(line):
        raise InputError(
            f"character {stray.start() + 1} is {stray[0]!r}; "
            "a cell is 1 to 9, or . or 0 for a blank"
        )
    else:
        found = re.findall("[0-9._]", line)
    if len(found) not in (9, 81):
        raise InputError(f"has {len(found)} cells; a puzzle on one line has 81, and a row has 9")
    return [int(cell) if cell.isdigit() else 0 for cell in found]


def _grids(rows: list[Row]) -> Iterator[tuple[np.ndarray, int]]:
    """None is given unless all are whole: one missing row would shift the rest."""
    if len(rows) % 9:
        raise InputError(f"lines {rows[0][1]} to {rows[-1][1]}: a grid has 9 rows, not {len(rows)}")
    for first in range(0, len(rows), 9):
        yield np.array([cells for cells, _ in rows[first : first + 9]]), rows[first][1]


def as_line(grid: np.ndarray) -> str:
    return "".join(".123456789"[digit] for digit in grid.ravel())


def as_rows(grid: np.ndarray) -> str:
    band = "{} {} {} | {} {} {} | {} {} {}\n" * 3
    return "------+-------+------\n".join([band] * 3).format(*as_line(grid)).rstrip()
