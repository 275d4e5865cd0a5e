"""Read maps: text mazes, tables of them, and the `.map` and `.scen` files of Moving AI.

A map is an array [height, width] of `WALL`, `OPEN`, `START` and `GOAL`. A point is (x, y), with
(0, 0) at the top left.
"""

import re
from collections.abc import Iterator
from itertools import chain, groupby, islice
from pathlib import Path
from typing import IO

import numpy as np

from keras_lss.errors import InputError, located
from keras_lss.runtime import files
from keras_lss.runtime.files import Lines
from keras_lss.runtime.progress import warn
from keras_lss.tasks.grids import tables
from keras_lss.tasks.task import MAX_CELLS

WALL, OPEN, START, GOAL = range(4)
_WATER = 4  # Only until the ends are placed.

Point = tuple[int, int]
Rows = list[tuple[int, str]]  # The number of each line, and its text.

MAX_SIDE = 65_536
MAX_SCENARIOS = 100_000

_CHARACTERS_A_CELL = 4  # As in a table whose fields are quoted.
_TEXT_CELLS = {"#": WALL, " ": OPEN, ".": OPEN, "S": START, "G": GOAL, "E": GOAL}
_TERRAIN = dict.fromkeys(".GS", OPEN) | dict.fromkeys("@OT", WALL) | {"W": _WATER}
_HEADER = re.compile(r"\s*(type|height|width)\s+(\S+)\s*", re.IGNORECASE)
_COMMENT = re.compile(
    r"""(?![#.SGE ,;\t]*+$) \s*+ (?: //.* | [;%][ ]\w.* | \#[ ]\d+
    | (?=.*[^\W_SGE]{2}) (?: \#++[^,;\t].*[^#] | \#\#+[ ].*[ ]\#\#+ ) )  # With a word of no cells.
    """,
    re.VERBOSE,
)
_REMARK = re.compile(r"(?<=\S) ++(//.*|# [^\W_SGE]{2}[^#]*$)")  # After a row.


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
    elif tables.is_header(text):
        rows = (line for line in lines if not line[1].startswith("# "))
        for number, question, _ in tables.read_table(text, rows):
            cells = _cells([(number, question)], len(question), _TEXT_CELLS)
            with located(f"line {number}"):
                cells = tables.as_squares(cells[0])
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


def read_scenarios(path: Path, cells: np.ndarray, source: Path) -> list[tuple[Point, Point, int]]:
    """The start, the goal and the line's number, for each row of a `.scen` file on this map."""
    rows, names = [], set()
    with located(path), files.open_text(path) as file:
        for number, line in files.content_lines(file, 10_000, ("#", "//", ";", "%")):
            if number > MAX_SCENARIOS + 1:
                raise InputError(f"is over the limit of {MAX_SCENARIOS:,} scenarios")
            if (fields := _REMARK.sub("", line).split())[0].lower() != "version":
                with located(f"line {number}"):
                    rows.append((*_scenario(fields, cells), number))
                names.add(" ".join(fields[1:-7]).replace("\\", "/").rpartition("/")[2])
        if not rows:
            raise InputError("holds no scenario")
    if source != files.STANDARD_INPUT and (others := names - {source.name.removesuffix(".gz")}):
        warn(f"{path} is for the map {min(others)}, and is used on {source}")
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


def _moving_ai_map(lines: Lines) -> np.ndarray:
    lines = ((n, text.strip()) for n, text in lines if text.strip() and text.lstrip()[0] != "#")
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


def _lines(file: IO[str]) -> Lines:
    """Without a remark at the end of a row."""
    skipped = 0
    for number, line in files.numbered_lines(file, _CHARACTERS_A_CELL * MAX_SIDE):
        text = line.rstrip("\n")
        if " //" in text or (" # " in text and text.rpartition("#")[2].strip(".SGE ")):
            text = _REMARK.sub("", text)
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
    # Tabs that only indent rows of several cells make no table.
    tabbed = "\t" in whole and (re.search(r"\S\t+\S", whole) or not re.search(r"\S\S", whole))
    if is_table := bool(tabbed) or "," in whole or ";" in whole:
        delimiter = tables.delimiter_of(whole)
        refuse_over_limit(len(rows), len(_table_row(*rows[0], delimiter).strip()))
        rows = [(number, _table_row(number, text, delimiter)) for number, text in rows]
    elif whole.lstrip().startswith("+") and "#" not in whole:  # Its walls are drawn with lines.
        rows = [(number, re.sub("[-+|]", "#", text)) for number, text in rows]
    rows = _without_layout(rows, may_be_spaced=not is_table)
    refuse_over_limit(len(rows), len(rows[0][1]))
    return _cells(rows, len(rows[0][1]), _TEXT_CELLS, f"line {rows[0][0]} has")


def _table_row(number: int, text: str, delimiter: str) -> str:
    with located(f"line {number}"):
        cells = [field.strip() or " " for field in tables.fields_of(text, delimiter)]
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
