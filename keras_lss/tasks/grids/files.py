"""The files of the grid tasks: text mazes, Moving AI's maps, Sudoku puzzles, and tables of them.

A map is an array [height, width] of `WALL`, `OPEN`, `START` and `GOAL`. A point is (x, y), with
(0, 0) at the top left. A puzzle is an array [9, 9] of clues, with 0 for a blank.
"""

import csv
import re
from collections.abc import Iterator
from itertools import chain, groupby, islice, takewhile
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from keras_lss.errors import InputError, located, refusing
from keras_lss.runtime import files
from keras_lss.runtime.files import Lines
from keras_lss.runtime.machine import MAX_CELLS
from keras_lss.tasks.files import as_squares

WALL, OPEN, START, GOAL = range(4)
_WATER = 4  # Only until the ends are placed.

Point = tuple[int, int]
Rows = list[tuple[int, str]]  # The number of each line, and its text.

MAX_SIDE = 65_536
MAX_SCENARIOS = 100_000

_LONGEST_LINE = 10_000  # Of scenarios or puzzles.
_CHARACTERS_A_CELL = 4  # As in a table whose fields are quoted.
_TEXT_CELLS = {"#": WALL, " ": OPEN, ".": OPEN, "S": START, "G": GOAL, "E": GOAL}
_TERRAIN = dict.fromkeys(".GS", OPEN) | dict.fromkeys("@OT", WALL) | {"W": _WATER}
_HEADER = re.compile(r"\s*(type|height|width)\s+\S+\s*", re.IGNORECASE)
_SIDE = re.compile(r"(height|width)\s+([1-9]\d{0,17})(?!\S)")
_COMMENT = re.compile(
    r"""(?![#.SGE ,;\t]*+$) \s*+ (?: //.* | \#[ ]\d+
    | (?=.*[^\W_SGE]{2}) (?: \#++[^,;\t].*[^#] | \#\#+[ ].*[ ]\#\#+ ) )  # With a word of no cells.
    """,
    re.VERBOSE,
)


def read_maps(file: IO[str]) -> Iterator[tuple[np.ndarray, int]]:
    """Each map of a file, and the number of its first line."""
    lines, above = _lines(file), []
    for number, text in lines:
        above.append((number, text))
        if text.strip() and not _COMMENT.fullmatch(text):
            break
    else:
        raise InputError("holds no map")
    paragraphs = (
        rows for rows in _paragraphs(chain(above, lines)) if any(row.strip(" ") for _, row in rows)
    )
    if _HEADER.fullmatch(text):
        yield _moving_ai_map(chain.from_iterable(paragraphs)), number
    elif _is_header(text):
        rows = (line for line in lines if not line[1].startswith("# "))
        for number, question, _ in _read_table(text, rows):
            cells = _cells([(number, question)], len(question), _TEXT_CELLS)
            with located(f"line {number}"):
                cells = as_squares(cells[0])
            yield cells, number
    else:
        yield from ((_text_maze(rows), rows[0][0]) for rows in paragraphs)


def refuse_over_limit(height: int, width: int) -> None:
    if height * width > MAX_CELLS or max(height, width) > MAX_SIDE:
        limit = f"{MAX_CELLS:,} in all and {MAX_SIDE:,} a side"
        raise InputError(f"{width:,} × {height:,} cells are over the limit of {limit}")


def parse_point(flag: str, point: str | Point | None) -> Point | None:
    if point is None:
        return None
    text = point if isinstance(point, str) else ",".join(map(str, point))
    if not (match := re.fullmatch(r"[(\[ ]*(-?\d{1,18})[, ]+(-?\d{1,18})[)\] ]*", text)):
        raise InputError(f"{flag} {text!r}: expected X,Y in whole numbers, such as 3,12")
    return int(match[1]), int(match[2])


def with_ends(cells: np.ndarray, start: Point | None, goal: Point | None) -> np.ndarray:
    """A copy of the map, with these ends in place of its own. Water and land do not connect.

    No symbol means both ends. So where the start is the goal, that cell alone is left open.
    """
    start, goal = _end(cells, "start", START, start), _end(cells, "goal", GOAL, goal)
    water = cells == _WATER
    if water[start[::-1]] != water[goal[::-1]]:
        raise InputError(f"of {start} and {goal}, one is in water, which no path enters or leaves")
    placed = ((cells != WALL) & (water == water[start[::-1]]) & (start != goal)).astype(np.int8)
    placed[start[::-1]] = START
    placed[goal[::-1]] = GOAL
    return placed


def read_scenarios(path: Path, cells: np.ndarray) -> list[tuple[Point, Point, int]]:
    """The start, the goal and the line's number, for each row of a `.scen` file on this map."""
    rows = []
    with located(path), files.open_text(path) as file:
        for number, line in files.content_lines(file, _LONGEST_LINE, ("#", "version")):
            if number > MAX_SCENARIOS + 1:
                raise InputError(f"is over the limit of {MAX_SCENARIOS:,} scenarios")
            with located(f"line {number}"):
                rows.append((*_scenario(line, cells), number))
        if not rows:
            raise InputError("holds no scenario")
    return rows


def _scenario(line: str, cells: np.ndarray) -> tuple[Point, Point]:
    """Fields are counted from the end, since the map's name may hold spaces."""
    fields = "bucket, map, width, height, start x, start y, goal x, goal y and length"
    with refusing(f"expected {fields}, separated by tabs or spaces", ValueError):
        width, height, start_x, start_y, goal_x, goal_y = map(int, line.split()[2:][-7:-1])
    if (height, width) != cells.shape:
        raise InputError(f"is for another map, of {width} × {height}")
    start = _end(cells, "start", START, (start_x, start_y))
    return start, _end(cells, "goal", GOAL, (goal_x, goal_y))


def _end(cells: np.ndarray, name: str, kind: int, given: Point | None) -> Point:
    """The given point if one can stand there, or else the one that the map marks."""
    height, width = cells.shape
    if given is None:
        marked = [divmod(int(cell), width)[::-1] for cell in np.flatnonzero(cells == kind)[:2]]
        if not marked:
            raise InputError(
                f"has no {name}; give --{name} X,Y or --scenarios FILE, "
                f"or mark it with {name[0].upper()} in a text maze"
            )
        if len(marked) > 1:
            raise InputError(f"has a {name} at {marked[0]} and another at {marked[1]}")
        return marked[0]
    x, y = given
    if not (0 <= x < width and 0 <= y < height):
        raise InputError(f"the {name} {given} is outside the map of {width} × {height}")
    if cells[y, x] == WALL:
        raise InputError(f"the {name} {given} is in a wall")
    return given


def _moving_ai_map(lines: Lines) -> np.ndarray:
    lines = ((n, text.strip()) for n, text in lines if text.strip() and text.lstrip()[0] != "#")
    header = islice(takewhile(lambda text: text != "map", (text.lower() for _, text in lines)), 4)
    if len(sides := dict(_SIDE.findall(" ".join(header)))) < 2:
        raise InputError("the header needs both a height and a width, as whole numbers from 1")
    height, width = int(sides["height"]), int(sides["width"])
    refuse_over_limit(height, width)
    if len(rows := list(islice(lines, height + 1))) != height:
        found = "more" if rows[height:] else len(rows)
        raise InputError(f"has {found} rows under the line 'map', but its height is {height}")
    return _cells(rows, width, _TERRAIN, "the header's width is")


def _lines(file: IO[str]) -> Lines:
    """Blank ones too, which part two maps or are open ground."""
    skipped = 0
    for number, line in files.numbered_lines(file, _CHARACTERS_A_CELL * MAX_SIDE):
        text = line.rstrip("\n")
        skipped += -8 if text.strip() and not _COMMENT.fullmatch(text) else 1 + len(line) // 64
        if skipped > files.MAX_SKIPPED_LINES:
            raise InputError(f"line {number}: the file is nearly all blank lines and comments")
        yield number, text


def _paragraphs(lines: Lines) -> Iterator[Rows]:
    """The rows between blank lines. Spaces as wide as a row are open ground, and no gap."""
    for filled, group in groupby(lines, lambda line: bool(line[1])):
        block, size = [], 0
        for number, text in group if filled else ():
            block.append((number, text))
            if (size := size + len(text)) > _CHARACTERS_A_CELL * MAX_CELLS or block[2 * MAX_SIDE :]:
                limit = f"{MAX_CELLS:,} cells in all and {MAX_SIDE:,} a side"
                raise InputError(f"line {number}: the map is over the limit of {limit}")
        rows: Rows = []
        widths = {len(text) for _, text in block if text.strip() and not _COMMENT.fullmatch(text)}
        for number, text in block:
            if not text.strip(" ") and len(text) not in widths:
                yield rows
                rows = []
            elif not _COMMENT.fullmatch(text) or _could_be_a_row(text, widths):
                rows.append((number, text))
        yield rows


def _could_be_a_row(comment: str, widths: set[int]) -> bool:
    """It may be a row with a typing error, or with a note after it."""
    cells = len(comment) - len(comment.lstrip("".join(_TEXT_CELLS)))
    return comment.lstrip()[0] == "#" and any(w == len(comment) or w <= cells for w in widths)


def _text_maze(rows: Rows) -> np.ndarray:
    whole = "\n".join(text for _, text in rows)
    # Tabs that only stand around rows of several cells make no table.
    tabbed = "\t" in whole and (re.search(r"\S\t+\S", whole) or not re.search(r"\S\S", whole))
    if is_table := bool(tabbed) or "," in whole or ";" in whole:
        delimiter = _delimiter_of(whole)
        refuse_over_limit(len(rows), len(_table_row(*rows[0], delimiter).strip()))
        rows = [(number, _table_row(number, text, delimiter)) for number, text in rows]
    elif whole.lstrip().startswith("+") and "#" not in whole:  # Its walls are drawn with lines.
        rows = [(number, re.sub("[-+|]", "#", text)) for number, text in rows]
    rows = _without_layout(rows, may_be_spaced=not is_table)
    refuse_over_limit(len(rows), len(rows[0][1]))
    return _cells(rows, len(rows[0][1]), _TEXT_CELLS, f"line {rows[0][0]} has")


def _table_row(number: int, text: str, delimiter: str) -> str:
    with located(f"line {number}"):
        cells = [field.strip() or " " for field in _fields_of(text, delimiter)]
        if len(longest := max(cells, key=len)) > 1:
            raise InputError(f"the field {longest!r:.40} is not one cell")
    return "".join(cells)


def _without_layout(rows: Rows, may_be_spaced: bool) -> Rows:
    """Blanks are open ground, unless dots are, or a frame shows where the maze is.

    Only then are the blanks around it dropped, and those that stand between all of its cells.
    """
    filled = [index for index, (_, text) in enumerate(rows) if text.strip()] or [0]
    numbers, texts = zip(*rows[filled[0] : filled[-1] + 1], strict=True)
    left = min(len(text) - len(text.lstrip()) for text in texts)
    right = max(len(text.rstrip()) for text in texts)
    spaced = may_be_spaced and not any(text[left + 1 :: 2].strip() for text in texts)
    inner = [text[left : right : 1 + spaced] for text in texts]
    whole = "".join(inner)
    edge = inner[0] + "".join(text[:1] + text[-1:] for text in inner[1:-1]) + inner[-1]
    # The smallest frame has ten walls, and a larger one may have a way in and a way out.
    framed = len(inner) > 2 and edge.count("#") >= max(10, len(edge) - 2)
    dotted = "." in whole and " " not in whole
    return list(zip(numbers, inner, strict=True)) if framed or dotted else rows


def _cells(rows: Rows, width: int, kinds: dict[str, int], reference: str = "") -> np.ndarray:
    foreign = re.compile(f"[^{re.escape(''.join(kinds))}]")
    for number, text in rows:
        if match := foreign.search(text):
            raise InputError(
                f"line {number}, cell {match.start() + 1}: {match[0]!r} is not a cell; "
                f"expected one of {', '.join(map(repr, kinds))}"
            )
        if len(text) != width:
            raise InputError(f"line {number}: has {len(text):,} cells, but {reference} {width:,}")
    codes = "".join(text for _, text in rows).translate(str.maketrans(kinds)).encode()
    return np.frombuffer(codes, np.int8).reshape(len(rows), width)


# Sudoku puzzles.

_MOST_RULES = 1_000
_MOST_UNPARTED = 5_000
_TITLE = re.compile(r"(#|//|^\s*(Grid \d+|\[Puzzle\])\s*$).*")  # Project Euler's and .sdk titles.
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


def read_puzzles(file: files.Readable) -> Iterator[Puzzle]:
    """Each is nine lines of 9 cells, one line with 81, or a row of a table under its header."""
    rows: list[Row] = []
    together = previous = bare = 0  # Rows since a gap, the last line, and lines since any cell.
    lines = files.content_lines(file, _LONGEST_LINE, ("#", "//"))
    for number, line in lines:
        text = _TITLE.sub("", line.rstrip("\n"))
        if not rows and _is_header(text):
            yield from (_on_one_line(*row) for row in _read_table(text, lines))
            return
        fields = [] if _RULE.fullmatch(text.strip()) else _WHOLE_GRID.findall(text)
        with located(f"line {number}"):
            cells = _clues(fields[0] if fields else text)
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
        if len(cells := _clues(text)) != 81:
            raise InputError(f"has {len(cells)} cells; a puzzle on one line has 81")
        return np.reshape(cells, (9, 9))

    with located(place := f"line {number}"):
        return Puzzle(grid(clues), grid(solution) if solution.strip() else None, place)


def _clues(line: str) -> list[int]:
    line = _FLOAT.sub(r"\1", line)
    found = [field.strip(' "') for field in _fields_of(line, _delimiter_of(line))]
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


# Tables with a map or a puzzle in each row, as public data sets have them.

_QUESTION = re.compile(r"\s*(questions?|puzzles?|quiz|quizzes)\s*", re.IGNORECASE)
_ANSWER = re.compile(r"\s*(answers?|solutions?)\s*", re.IGNORECASE)


def _delimiter_of(text: str) -> str:
    return found[0] if (found := re.search("[,;\t]", text)) else ","


def _fields_of(text: str, delimiter: str) -> list[str]:
    with refusing("is not a row of a table ({})", csv.Error):
        return next(csv.reader([text], delimiter=delimiter), [])


def _is_header(text: str) -> bool:
    return any(_QUESTION.fullmatch(name.strip('"\n')) for name in re.split("[,;\t]", text))


def _read_table(header: str, lines: Lines) -> Iterator[tuple[int, str, str]]:
    """For each row under the header: its line, its question, and its answer or else ""."""
    delimiter = _delimiter_of(header)
    names = _fields_of(header, delimiter)
    questions = [column for column, name in enumerate(names) if _QUESTION.fullmatch(name)]
    answers = [column for column, name in enumerate(names) if _ANSWER.fullmatch(name)]
    if len(questions) != 1 or len(answers) > 1:
        raise InputError("the header must name one column of questions, and at most one of answers")
    skipped = 0
    for number, text in lines:
        if text.strip(f"{delimiter} \n") and text.strip() != header.strip():
            with located(f"line {number}"):
                row = _fields_of(text, delimiter)
                if len(row) <= max(questions + answers) or any(row[len(names) :]):
                    raise InputError(f"has {len(row)} fields, but the header has {len(names)}")
            yield number, row[questions[0]], row[answers[0]] if answers else ""
        elif (skipped := skipped + 1 + len(text) // 64) > files.MAX_SKIPPED_LINES:
            raise InputError(f"line {number}: the table is nearly all empty rows")
