"""Read maps: text mazes, and the `.map` and `.scen` files of the Moving AI benchmarks.

A map is an array [height, width] of `WALL`, `OPEN`, `START` and `GOAL`. A point is (x, y), with
(0, 0) at the top left. Where the start is the goal, the map holds the goal alone.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO

import numpy as np

from keras_lss.errors import InputError, located
from keras_lss.runtime.files import MAX_SKIPPED_LINES, numbered_lines, open_text
from keras_lss.tasks.task import MAX_CELLS

WALL, OPEN, START, GOAL = range(4)

Point = tuple[int, int]
Line = tuple[int, str]  # Its number, and its text.

_TEXT_CELLS = {"#": WALL, " ": OPEN, ".": OPEN, "S": START, "G": GOAL}
_TERRAIN = dict.fromkeys(".GS", OPEN) | dict.fromkeys("@OTW", WALL)

_LETTER = r"[^\W_SG]"  # Or digit, that is no cell.
_COMMENT = re.compile(
    rf"""(?:^|\s) (?: // | [;%]\s+{_LETTER}
    | [#;%]+ (?=[^#;%]* ({_LETTER}) (?!\1) {_LETTER})  # `#` is also a wall, so a word must follow,
    | \#\s (?={_LETTER} [^#]* $)                       # or a number with no wall after it.
    ) .*""",
    re.VERBOSE,
)
_HEADER = re.compile(r"\s*(type|height|width)\s+(\S+)\s*", re.IGNORECASE)
_RULED_LINE = re.compile(r"[+|: ]*[-=][-=+|: ]*")
_SEPARATOR = re.compile(r"[,;|\t]")


def read_maps(file: IO[str]) -> Iterator[tuple[np.ndarray, int]]:
    """Each map of a file, and the number of its first line."""
    lines = _without_comments(numbered_lines(file, 4 * MAX_CELLS))
    first = next((line for line in lines if line[1].strip()), None)
    if first is None:
        raise InputError("holds no map")
    lines = chain([first], lines)
    if _HEADER.fullmatch(first[1]):
        yield _moving_ai_map(lines), first[0]
    else:
        yield from ((_text_maze(rows), rows[0][0]) for rows in _paragraphs(lines))


def refuse_over_limit(height: int, width: int) -> None:
    if height * width > MAX_CELLS:
        raise InputError(f"{width:,} × {height:,} cells are over the limit of {MAX_CELLS:,}")


def parse_point(flag: str, point: str | Point | None) -> Point | None:
    if point is None:
        return None
    text = point if isinstance(point, str) else ",".join(map(str, point))
    if not (match := re.fullmatch(r"[(\[ ]*(-?\d{1,18})[, ]+(-?\d{1,18})[)\] ]*", text)):
        raise InputError(f"{flag} {text!r}: expected X,Y in whole numbers, such as 3,12")
    return int(match[1]), int(match[2])


def with_ends(cells: np.ndarray, start: Point | None, goal: Point | None) -> np.ndarray:
    """A copy of the map, with these ends in place of its own."""
    start, goal = _end(cells, "start", START, start), _end(cells, "goal", GOAL, goal)
    placed = np.minimum(cells, OPEN)
    placed[start[::-1]] = START
    placed[goal[::-1]] = GOAL
    return placed


def read_scenarios(path: Path, cells: np.ndarray) -> list[tuple[Point, Point, int]]:
    """The start, the goal and the line's number, for each row of a `.scen` file on this map."""
    with located(path), open_text(path) as file:
        rows = []
        for number, line in _without_comments(numbered_lines(file, 10_000)):
            if (fields := line.split()) and fields[0].lower() != "version":
                with located(f"line {number}"):
                    rows.append((*_scenario(fields, cells), number))
        if not rows:
            raise InputError("holds no scenario")
    return rows


def _scenario(fields: list[str], cells: np.ndarray) -> tuple[Point, Point]:
    numbers = fields[-7:-1]  # Counted from the end, since the map's name may hold spaces.
    if len(fields) < 9 or not all(re.fullmatch(r"-?\d{1,18}", field) for field in numbers):
        raise InputError(
            "expected bucket, map, width, height, start x, start y, goal x, goal y and length, "
            "separated by tabs or spaces"
        )
    width, height, start_x, start_y, goal_x, goal_y = map(int, numbers)
    if (height, width) != cells.shape:
        raise InputError(
            f"is for a map of {width} × {height}, not {cells.shape[1]} × {cells.shape[0]}"
        )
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


def _without_comments(lines: Iterable[Line]) -> Iterator[Line]:
    """Blank lines stay, since they separate mazes."""
    last_row = 0
    for number, line in lines:
        text = line.rstrip("\n")
        kept = _COMMENT.sub("", text) if text.strip("#.SG @") else text
        if kept.strip():
            last_row = number
        elif number - last_row > MAX_SKIPPED_LINES:
            raise InputError(f"line {number}: the file is nearly all blank lines and comments")
        if kept.strip() or kept == text:
            yield number, kept


def _moving_ai_map(lines: Iterator[Line]) -> np.ndarray:
    lines = ((number, text.strip()) for number, text in lines if text.strip())
    sides = {}
    for number, text in lines:
        if text.lower() == "map":
            break
        if not (match := _HEADER.fullmatch(text)):
            raise InputError(f"line {number}: expected type, height, width or map in the header")
        if (key := match[1].lower()) != "type":
            if not re.fullmatch(r"0*[1-9]\d{0,17}", match[2]):
                raise InputError(f"line {number}: the {key} must be a whole number from 1")
            sides[key] = int(match[2])
    if len(sides) < 2:
        raise InputError("the header needs both a height and a width")
    height, width = sides["height"], sides["width"]
    refuse_over_limit(height, width)
    rows = list(islice(lines, height + 1))
    if len(rows) > height:
        raise InputError(f"line {rows[-1][0]}: a row past the header's height of {height}")
    if len(rows) < height:
        raise InputError(f"ends after {len(rows)} rows, but the header's height is {height}")
    return _cells(rows, width, _TERRAIN, "the header's width is")


def _paragraphs(lines: Iterable[Line]) -> Iterator[list[Line]]:
    """The rows of each maze. Spaces as wide as the row above are open ground, not a gap."""
    rows: list[Line] = []
    count = 0
    for number, text in lines:
        if text.strip(" ,;\t") or (rows and text == " " * len(rows[-1][1])):
            rows.append((number, text))
            count += len(text) - sum(map(text.count, ",;|\t"))
            if count > MAX_CELLS:
                raise InputError(f"line {number}: the map is over the limit of {MAX_CELLS:,} cells")
        elif rows:
            yield rows
            rows, count = [], 0
    if rows:
        yield rows


def _text_maze(rows: list[Line]) -> np.ndarray:
    unruled = [row for row in rows if not _RULED_LINE.fullmatch(row[1])]
    if len(unruled) == len(rows) or any("#" in text for _, text in rows):
        rows = _without_separators(unruled)
    else:  # Its walls are drawn with lines.
        rows = [(number, re.sub(r"[-+|]", "#", text)) for number, text in rows]
    if set(rows[0][1].strip()) == {"#"} or any("." in text for _, text in rows):
        rows = _without_margins(rows)  # Otherwise those spaces may be open ground.
    return _cells(rows, len(rows[0][1]), _TEXT_CELLS, f"line {rows[0][0]} has")


def _without_margins(rows: list[Line]) -> list[Line]:
    """Drop the spaces to the left and to the right of the whole maze."""
    filled = [text for _, text in rows if text.strip()]
    left = min(len(text) - len(text.lstrip()) for text in filled)
    right = len(filled[0].rstrip())
    return [(number, text[left:right] + text[right:].rstrip()) for number, text in rows]


def _without_separators(rows: list[Line]) -> list[Line]:
    """A character a cell, from rows such as `#,S,.` or `| # S . | . G # |`."""
    split = [_fields(text) for _, text in rows]
    indent = min(len(fields[0]) - len(fields[0].lstrip()) for fields in split)
    spaced = not any(field[indent + 1 :: 2].strip() for fields in split for field in fields)
    stride = 2 if spaced and any(text.strip("SG ") for _, text in rows) else 1
    return [
        (number, "".join(field[indent % stride :: stride] for field in fields))
        for (number, _), fields in zip(rows, split, strict=True)
    ]


def _fields(text: str) -> list[str]:
    if not _SEPARATOR.search(text):
        return [text]
    inner = text.strip(" ").strip(",;|\t") if "|" in text else text.strip(",;\t")
    return [field.strip(' "') or " " for field in _SEPARATOR.split(inner)]


def _cells(rows: list[Line], width: int, kinds: dict[str, int], reference: str) -> np.ndarray:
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
