"""Make Sudoku puzzles that have one solution, many at a time, in NumPy.

The exact search here makes data. It plays no part in solving.

Boards are arrays [81, count]. Each cell has a bit for every digit that it may still hold.
"""

import numpy as np

CELLS = np.arange(81).reshape(9, 9)
# [27, 9]: the cells of each row, each column and each box.
UNITS = np.concatenate([CELLS, CELLS.T, CELLS.reshape(3, 3, 3, 3).swapaxes(1, 2).reshape(9, 9)])

_UNITS_OF_CELL = np.argsort(UNITS.ravel(), kind="stable").reshape(81, 3).T // 9
_ANY_DIGIT = np.uint16(0b111_111_111)
_BOARDS_AT_A_TIME = 2048  # They stay in the processor's cache.
_FEWEST_BOARDS = 256  # With fewer, the time goes into calling NumPy.
_RATINGS = 3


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
