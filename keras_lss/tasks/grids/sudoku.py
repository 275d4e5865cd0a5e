"""Sudoku. An input is a clue from 1 to 9, or 0 for a blank; the answer d − 1 is the digit d."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from keras_lss.errors import InputError, located
from keras_lss.runtime.files import open_text, source_name, source_of
from keras_lss.tasks.base import ABSENT, CheckedSolution, Ending
from keras_lss.tasks.files import as_squares, open_array, read_split
from keras_lss.tasks.grids.files import Puzzle, read_puzzles
from keras_lss.tasks.task import Example, Pair, Task

CELLS = np.arange(81).reshape(9, 9)
# [27, 9]: the cells of each row, each column and each box.
UNITS = np.concatenate([CELLS, CELLS.T, CELLS.reshape(3, 3, 3, 3).swapaxes(1, 2).reshape(9, 9)])

_UNITS_OF_CELL = np.argsort(UNITS.ravel(), kind="stable").reshape(81, 3).T // 9
_ANY_DIGIT = np.uint16(0b111_111_111)
_BOARDS_AT_A_TIME = 2048  # They stay in the processor's cache.
_FEWEST_BOARDS = 256  # With fewer, the time goes into calling NumPy.
_RATINGS = 3
_BANK_SEED = [0, 0, 81]  # No seed of `generate` gives this stream.
_MADE_FOR_EACH_KEPT = 6
_FEWEST_CLUES = 17
_CELL_PIXELS, _MARGIN_PIXELS = 44, 2
_CLUE_PAPER, _INK, _FOUND_INK, _WRONG_INK = "#e4e8ee", "#262a36", "#0072b2", "#cc0066"


@dataclass(frozen=True)
class FilledGrid(CheckedSolution):
    """`grid` is the 81 digits that the model gave, with `.` where it stayed empty.

    `converged` is true only if the model stopped by its rule on a grid that keeps the clues and
    the rules. If it did not, `problem` says why.
    """

    grid: str

    def as_dict(self) -> dict[str, object]:
        return self._reply(grid=self.grid)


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
        problem = None if ending.stopped else "the model had not stopped by the last iteration"
        if empty := np.count_nonzero(values == ABSENT):
            if (clues := np.count_nonzero(x)) < _FEWEST_CLUES:
                advice = f"a single solution takes {_FEWEST_CLUES} clues, and this has {clues}"
            elif ending.iterations < self.max_iterations(x):
                advice = "allow it more iterations"
            else:
                advice = "the puzzle is too hard for it, or has no solution"
            problem = f"the model left {empty} of the 81 cells empty; {advice}"
        elif fault := _fault(x, values + 1):
            problem = f"the model's grid is wrong: {fault}"
        grid = as_line(values + 1)
        return FilledGrid(values, ending.iterations, not problem, grid, problem=problem)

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
            grids = zip(as_squares(inputs) - 1, as_squares(labels) - 1, strict=True)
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


def as_line(grid: np.ndarray) -> str:
    return "".join(".123456789"[digit] for digit in grid.ravel())


def as_rows(grid: np.ndarray) -> str:
    band = "{} {} {} | {} {} {} | {} {} {}\n" * 3
    return "------+-------+------\n".join([band] * 3).format(*as_line(grid)).rstrip()


# Making puzzles that have one solution, many at a time. The exact search here plays no part in
# solving. Boards are arrays [81, count], with a bit for every digit that a cell may still hold.


def minimal_puzzles(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Puzzles and their solutions, [count, 81], with the digits 1 to 9 and 0 for a blank.

    The clues of a random full grid are taken away in a random order. Each is put back if the
    puzzle could then be solved with another digit in its place, so none is left to spare.
    """
    full, each = _full_grids(rng, count), np.arange(count)
    boards = full.copy()
    for cells in rng.random((81, count)).argsort(axis=0):
        boards[cells, each] ^= _ANY_DIGIT
        needed = _search(boards)[0].any(axis=0)
        boards[cells, each] = np.where(needed, full[cells, each], _ANY_DIGIT)
    solutions = np.bitwise_count(full - 1).T.astype(np.int32) + 1
    return solutions * (boards == full).T, solutions


def hard_puzzles(rng: np.random.Generator, count: int, among: int) -> tuple[np.ndarray, np.ndarray]:
    """The `count` of `among` minimal puzzles on which the search has to guess most often."""
    sizes = np.diff([*range(0, among, _BOARDS_AT_A_TIME), among])
    batches = [minimal_puzzles(rng, size) for size in sizes]
    guesses = np.concatenate([_guesses(rng, puzzles) for puzzles, _ in batches])
    hardest = np.argsort(-guesses, kind="stable")[:count]
    puzzles, solutions = np.concatenate(batches, axis=1)[:, hardest]
    return puzzles, solutions


def _guesses(rng: np.random.Generator, puzzles: np.ndarray) -> np.ndarray:
    """The count depends on luck, so it is summed over several orders of the rows and columns."""
    boards = np.where(puzzles.T, 2**puzzles.T // 2, _ANY_DIGIT).astype(np.uint16)
    lines = [rng.permuted(rng.permutation(CELLS[0].reshape(3, 3)), axis=1) for _ in range(_RATINGS)]
    orders = [CELLS[np.ix_(line.ravel(), line.ravel())].ravel() for line in lines]
    return np.sum([_search(boards[order], to_the_end=True)[1] for order in orders], axis=0)


def _full_grids(rng: np.random.Generator, count: int) -> np.ndarray:
    """The three boxes on the diagonal share no unit, and can always be completed."""
    boards = np.full((81, count), _ANY_DIGIT)
    for box in UNITS[18::4]:
        boards[box] = 2 ** rng.random((9, count)).argsort(axis=0)
    return _search(boards)[0]


def _search(boards: np.ndarray, to_the_end: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """A solution of each board, or zeros; and how often it guessed.

    It goes depth first, on all boards together. `origins` says where each branch came from.
    """
    solutions, origins = np.zeros_like(boards), np.arange(boards.shape[1])
    guesses, settled = np.zeros(len(origins), int), np.zeros(len(origins), bool)
    postponed: list[tuple[np.ndarray, np.ndarray]] = []
    while len(origins) or postponed:
        while postponed and len(origins) < _FEWEST_BOARDS:
            more, their_origins = postponed.pop()
            boards, origins = np.hstack([boards, more]), np.hstack([origins, their_origins])
        narrowed, possible, full = _narrow(boards)
        solved = possible & full
        solutions[:, origins[solved]] = narrowed[:, solved]
        settled[origins[solved]] = not to_the_end
        going = possible & ~full & ~settled[origins]
        stuck = going & (narrowed == boards).all(axis=0)
        if stuck.any():
            np.add.at(guesses, origins[stuck], 1)
            narrowed[:, stuck], others = _guess(narrowed[:, stuck])
            postponed.append((others, origins[stuck]))
        boards, origins = narrowed.compress(going, axis=1), origins[going]
    return solutions, guesses


def _narrow(boards: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Strike out the digits placed in a cell's units, and place any that has one cell left.

    Also returns whether each board may still have a solution, and whether it was full.
    """
    placed = boards * (boards & (boards - 1) == 0)
    taken, clashing = _once_and_twice(placed)
    boards = boards & ~_around_cells(taken) | placed
    somewhere, in_several = _once_and_twice(boards)
    only_here = boards & _around_cells(somewhere & ~in_several)
    possible = boards.all(axis=0) & (somewhere == _ANY_DIGIT).all(axis=0) & ~clashing.any(axis=0)
    return only_here | boards * (only_here == 0), possible, placed.all(axis=0)


def _once_and_twice(boards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[27, count]: the digits that each unit holds at least once, and at least twice."""
    once, twice = np.zeros((2, len(UNITS), boards.shape[1]), np.uint16)
    for digits in boards[UNITS.T]:
        twice |= once & digits
        once |= digits
    return once, twice


def _around_cells(of_units: np.ndarray) -> np.ndarray:
    return np.bitwise_or.reduce(of_units[_UNITS_OF_CELL])


def _guess(boards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In the open cell with the fewest digits, one board takes the lowest and one the others."""
    counts = np.bitwise_count(boards)
    cells = np.where(counts > 1, counts, 10).argmin(axis=0), np.arange(boards.shape[1])
    lowest, others = boards.copy(), boards.copy()
    others[cells] &= boards[cells] - 1
    lowest[cells] ^= others[cells]
    return lowest, others
