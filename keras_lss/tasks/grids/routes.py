"""Mazes and shortest paths: a map, and a path that the network marks on it."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse import csgraph

from keras_lss.errors import InputError, located
from keras_lss.runtime.files import open_text, source_name, source_of
from keras_lss.tasks.base import ABSENT, Array, CheckedSolution, Ending
from keras_lss.tasks.files import read_arrays
from keras_lss.tasks.grids import files
from keras_lss.tasks.grids.files import GOAL, OPEN, START, WALL, Point
from keras_lss.tasks.task import Example, Pair, Task, symbols_of

# A cell's part in a search from the goal. Up, right, down and left lead one move nearer to it.
UNREACHED = 0
POINTERS = (1, 2, 3, 4)
MARKED_POINTERS = (5, 6, 7, 8)  # The same, on the path.
ARRIVED = 9

# How a cell looks: a wall, open ground that is decided or not, an end, the path, a marked wall.
_CHARACTERS = np.frombuffer(b"# SG.*X", np.uint8)
_COLOURS = np.array(
    [
        (38, 42, 54),
        (255, 255, 255),
        (0, 158, 115),
        (0, 114, 178),
        (190, 198, 212),
        (230, 110, 0),
        (204, 0, 102),
    ],
    np.uint8,
)
_UNDECIDED, _PATH, _MARKED_WALL = 4, 5, 6
_PICTURE_SIDE = 400  # Pixels, which a small map is enlarged to.

ON = 1  # A maze's cell is 0 off the path.

_IRREGULAR_SHARE = 0.4
_PRUNING_ROUNDS, _GROWING_ROUNDS = 8, 12

_WAYS = ("up", "right", "down", "left")
_MAZE_SHARE = 0.3
_MOST_WALLS = 0.4  # The share of cells, on a map of scattered walls.
_KNOCKED_OUT = 0.15  # The share of a maze's walls.


@dataclass(frozen=True)
class Route(CheckedSolution):
    """`path` lists (x, y) from start to goal, or is `None` if the marks are not exactly one path.

    `converged` is true only if the model stopped by its rule on a shortest path. If it did not,
    `problem` says why.
    """

    path: list[Point] | None

    def as_dict(self) -> dict[str, object]:
        return self._reply(path=self.path and [list(point) for point in self.path])


class RouteTask(Task):
    input_symbols = 4
    positions = "grid"
    reads_npz = True
    flags = ("start", "goal", "scenarios")

    def answers(self, x: np.ndarray) -> np.ndarray:
        """Exact answers for maps [count, height, width], to train on."""
        return searched(x)

    def marks(self, values: np.ndarray) -> np.ndarray:
        """The cells that these values put on the path."""
        raise NotImplementedError

    def undecided(self, values: np.ndarray) -> np.ndarray:
        return values == ABSENT

    def is_shortest(self, x: np.ndarray, path: list[Point]) -> bool:
        return len(path) == int(np.sum(searched(x[None]) >= MARKED_POINTERS[0]))

    def check(self, x: np.ndarray) -> None:
        starts, goals = np.count_nonzero(x == START), np.count_nonzero(x == GOAL)
        if not starts and np.count_nonzero(x > WALL) > 1:  # See `files.with_ends`.
            raise InputError(f"has no start; mark it with {START}")
        if starts > 1 or goals != 1:
            raise InputError(
                f"a map has one start ({START}) and one goal ({GOAL}), not {starts} and {goals}"
            )

    def parse(self, text: str) -> np.ndarray:
        found = [cells for cells, _ in files.read_maps(io.StringIO(text, newline=None))]
        if len(found) != 1:
            raise InputError(f"expected one map, not {len(found)}")
        return files.with_ends(found[0], None, None)

    def read(self, path: Path, **flags: Any) -> Iterator[Example]:
        """`start` and `goal` are X,Y. `scenarios` is a `.scen` file, with an example a row."""
        start, goal = (files.parse_point(f"--{end}", flags.get(end)) for end in ("start", "goal"))
        if (scenarios := flags.get("scenarios")) and (start or goal):
            raise InputError("--scenarios gives the starts and goals; drop --start and --goal")
        for cells, place in self._maps_in(path):
            rows = [(start, goal, place)]
            if scenarios:
                found = files.read_scenarios(Path(scenarios), cells)
                rows = [(first, last, f"{scenarios}: line {line}") for first, last, line in found]
            for first, last, name in rows:
                with located(place):
                    x = files.with_ends(cells, first, last)
                yield Example(x, None, name)

    def _maps_in(self, path: Path) -> Iterator[tuple[np.ndarray, str]]:
        name = source_name(path)
        if path.suffix.lower() == ".npz":
            for example in super().read(path):
                with located(example.place):
                    cells = symbols_of("x", example.x, ("height", "width"), self.input_symbols)
                yield cells, example.place
        elif path.is_dir():
            with located(name):
                tokens, _ = read_arrays(path, as_grids=True)  # HRM's tokens are ours plus 1.
                grids = symbols_of("x", tokens - 1, ("examples", "height", "width"), GOAL + 1)
            yield from ((x, f"{name}: example {number}") for number, x in enumerate(grids, 1))
        else:
            with located(name), open_text(source_of(path)) as file:
                for cells, line in files.read_maps(file):
                    yield cells, f"{name}: the map at line {line}"

    def evaluate(self, example: Example) -> np.ndarray:
        return self.answers(example.x[None])[0] if example.y is None else example.y

    def to_text(self, example: Example) -> str:
        return _text(np.frombuffer(b"#.SG", np.uint8)[example.x]) + "\n"

    def max_iterations(self, x: np.ndarray) -> int:
        """News crosses the open cells at most twice: out from an end, and back."""
        return 2 * int(np.count_nonzero(x > WALL)) + 8

    def is_right(self, x: np.ndarray, y: np.ndarray | None, values: np.ndarray) -> bool:
        """Any shortest path is right."""
        path = path_of(x, self.marks(values))
        return path is not None and self.is_shortest(x, path)

    def solution(self, x: np.ndarray, ending: Ending) -> Route:
        values = super().solution(x, ending).values
        path = path_of(x, self.marks(values))
        solved = ending.stopped and path is not None and self.is_shortest(x, path)
        problem = None if solved else _problem(x, path, ending.stopped)
        return Route(values, ending.iterations, solved, path, problem=problem)

    def show(self, x: np.ndarray, values: np.ndarray) -> str:
        return _text(_CHARACTERS[self._looks(x, values)])

    def picture(self, x: np.ndarray, values: np.ndarray) -> np.ndarray:
        scale = max(1, _PICTURE_SIDE // max(x.shape))
        return _COLOURS[self._looks(x, values)].repeat(scale, axis=0).repeat(scale, axis=1)

    def cell_layout(self, symbol: int, place: tuple[int, ...]) -> dict[str, object]:
        shade = "dark" if symbol == WALL else "light" if symbol >= START else None
        return {"given": {START: "S", GOAL: "G"}.get(symbol), "place": place, "shade": shade}

    def _looks(self, x: np.ndarray, values: np.ndarray) -> np.ndarray:
        looks, marks = x.astype(np.int8), self.marks(values)
        looks[(x == OPEN) & self.undecided(values)] = _UNDECIDED
        looks[(x == OPEN) & marks] = _PATH
        looks[(x == WALL) & marks] = _MARKED_WALL
        return looks


def path_of(x: np.ndarray, marks: np.ndarray) -> list[Point] | None:
    """The marked cells from start to goal, if they are one path with no branch and no other."""
    if (marks & (x == WALL)).any() or not marks[x >= START].all():
        return None
    left = set(zip(*(axis.tolist() for axis in np.nonzero(marks)[::-1]), strict=True))
    row, column = np.argwhere(x == (START if (x == START).any() else GOAL))[0].tolist()
    path = [(column, row)]
    left.remove(path[0])
    while left:
        column, row = path[-1]
        onward = left & {(column, row - 1), (column + 1, row), (column, row + 1), (column - 1, row)}
        if len(onward) != 1:
            return None
        path += onward
        left -= onward
    return path if x[path[-1][::-1]] == GOAL else None


def searched(x: np.ndarray) -> np.ndarray:
    """Exact answers for maps [count, height, width], by a breadth-first search from each goal.

    It makes training data and labels finished answers. It plays no part in solving.
    """
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1)], constant_values=WALL)
    cells, width = padded.ravel(), padded.shape[-1]
    moves = np.array([-width, 1, width, -1])
    found = np.zeros(cells.shape, np.int8)
    front, free = np.flatnonzero(cells == GOAL), (cells > WALL) & (cells != GOAL)
    found[front] = ARRIVED
    while len(front):
        reached = []
        for pointer, move in zip(POINTERS, moves, strict=True):
            behind = front - move
            reached.append(behind[free[behind]])
            free[reached[-1]], found[reached[-1]] = False, pointer
        front = np.concatenate(reached)
    walkers = np.flatnonzero((cells == START) & ~free)
    while len(walkers := walkers[found[walkers] != ARRIVED]):
        pointers = found[walkers]
        found[walkers] = pointers + len(POINTERS)
        walkers = walkers + moves[pointers - 1]
    return found.reshape(padded.shape)[:, 1:-1, 1:-1].astype(np.int32)


def neighbours(grids: Array, xp: ModuleType = np) -> list[Array]:
    """What lies above, right of, below and left of each cell of [count, height, width]; or 0."""
    padded = xp.pad(grids, [(0, 0), (1, 1), (1, 1)])
    return [padded[:, :-2, 1:-1], padded[:, 1:-1, 2:], padded[:, 2:, 1:-1], padded[:, 1:-1, :-2]]


def place_end(rng: np.random.Generator, x: np.ndarray, end: int, allowed: np.ndarray) -> None:
    """Put `end` on one of the allowed cells of each map."""
    chosen = (rng.random(x.shape) + allowed).reshape(len(x), -1).argmax(axis=1)
    x[(np.arange(len(x)), *np.divmod(chosen, x.shape[-1]))] = end


def check_side(size: int) -> None:
    if size < 5:
        raise InputError(f"a generated map is at least 5 cells wide, not {size}")
    files.refuse_over_limit(size, size)


def _problem(x: np.ndarray, path: list[Point] | None, stopped: bool) -> str:
    if (searched(x[None])[0][x == START] == UNREACHED).any():
        return "the goal cannot be reached from the start"
    if not stopped:
        return "the model had not stopped by the last iteration allowed"
    if path is None:
        return "the cells that the model marked are not one path from the start to the goal"
    return "the path that the model marked is not a shortest one"


def _text(characters: np.ndarray) -> str:
    return "\n".join(row.tobytes().decode() for row in characters)


class Maze(RouteTask):
    """Perfect mazes, in which one path joins any two cells. Each cell is off it or on it."""

    symbols = 2
    symbol_names = ("off", "on")
    symbol_glyphs = "·●"

    def draw(self, rng: np.random.Generator, size: int, count: int) -> Pair:
        x = perfect_mazes(rng, size, count).astype(np.int32)
        for end in (START, GOAL):
            place_end(rng, x, end, x == OPEN)
        return x, self.answers(x)

    def answers(self, x: np.ndarray) -> np.ndarray:
        return (searched(x) >= MARKED_POINTERS[0]).astype(np.int32)

    def marks(self, values: np.ndarray) -> np.ndarray:
        return values == ON

    def is_shortest(self, x: np.ndarray, path: list[Point]) -> bool:
        return True  # It is the only one, since `check` has found no loop.

    def check(self, x: np.ndarray) -> None:
        """A region with no loop has one more cell than it has pairs of neighbours."""
        super().check(x)
        if START not in x:
            raise InputError(
                "the start is the goal, and a maze model learns only paths between two cells; "
                "use --model shortest_path"
            )
        regions, _ = ndimage.label(x > WALL)
        ends = regions[x >= START]
        region = regions == ends[0]
        pairs = (region[1:] & region[:-1]).sum() + (region[:, 1:] & region[:, :-1]).sum()
        if pairs >= region.sum() and ends[0] == ends[-1]:
            raise InputError(
                "has loops or open ground, and a maze model needs exactly one path between any "
                "two cells; use --model shortest_path"
            )


def perfect_mazes(rng: np.random.Generator, size: int, count: int) -> np.ndarray:
    """[count, size, size]: true for open ground.

    Junctions stand on every second row and column, so each side has a wall or a corridor along
    it. Half of the mazes have long corridors and half branch often. Some then leave the lattice.
    """
    check_side(size)
    rows, columns = (np.arange(size) + rng.integers(2, size=(2, count, 1))) % 2 == 0
    ground = rows[:, :, None] & columns[:, None, :]
    winding = rng.random(count) < 0.5
    for chosen, spanning_tree in ((winding, _depth_first), (~winding, _kruskal)):
        if chosen.any():
            mazes = ground[chosen]
            one, other = spanning_tree(rng, mazes)
            mazes.flat[(one + other) // 2] = True
            ground[chosen] = mazes
    irregular = rng.random(count) < _IRREGULAR_SHARE
    ground[irregular] = _regrown(rng, ground[irregular])
    return ground


def _possible_passages(junctions: np.ndarray) -> np.ndarray:
    """[2, pairs]: the flat indices of junctions that are two cells apart."""
    index = np.arange(junctions.size).reshape(junctions.shape)
    left, upper = index[:, :, :-2][junctions[:, :, :-2]], index[:, :-2][junctions[:, :-2]]
    return np.concatenate([[left, left + 2], [upper, upper + 2 * junctions.shape[-1]]], axis=1)


def _kruskal(rng: np.random.Generator, junctions: np.ndarray) -> np.ndarray:
    pairs = _possible_passages(junctions)
    graph = sparse.csr_array((1 + rng.random(pairs.shape[1]), pairs), (junctions.size,) * 2)
    return np.array(csgraph.minimum_spanning_tree(graph).nonzero())


def _depth_first(rng: np.random.Generator, junctions: np.ndarray) -> np.ndarray:
    """One search covers every maze, from a root that is joined to a junction of each."""
    count, root = len(junctions), junctions.size
    entries = (rng.random(junctions.shape) * junctions).reshape(count, -1).argmax(axis=1)
    entries += np.arange(count) * (root // count)
    pairs = _possible_passages(junctions)
    links = np.concatenate([pairs, pairs[::-1], [np.full(count, root), entries]], axis=1)
    names = rng.permutation(root + 1)  # The search tries neighbours in the order of their names.
    graph = sparse.csr_array((np.ones(links.shape[1]), names[links]), (root + 1,) * 2)
    order, parents = csgraph.depth_first_order(graph, names[root])
    tree = np.argsort(names)[[order[1:], parents[order[1:]]]]
    return tree[:, tree[1] != root]


def _regrown(rng: np.random.Generator, ground: np.ndarray) -> np.ndarray:
    """Cut back the dead ends, and grow new ones anywhere: thick walls and ragged corridors.

    A round changes only cells of one colour of a chessboard, which do not touch. Each has one
    open neighbour, so the maze stays perfect.
    """
    colour = np.indices(ground.shape[1:]).sum(axis=0) % 2
    for number in range(_PRUNING_ROUNDS + _GROWING_ROUNDS):
        growing = number >= _PRUNING_ROUNDS
        tips = (sum(neighbours(ground.view(np.int8))) == 1) & (colour == number % 2)
        ground[tips & (rng.random(ground.shape) < (0.5 if growing else 0.9))] = growing
    return ground


class ShortestPath(RouteTask):
    """Shortest paths on any map, by Lee's algorithm as a rule for each cell.

    A wave spreads from the goal, and leaves in each cell a pointer to where it came from. Once it
    has reached the start, a mark follows the pointers back. Ten symbols serve a map of any size.
    """

    symbols = ARRIVED + 1
    symbol_names = ("unreached", *_WAYS, *(f"path_{way}" for way in _WAYS), "goal")
    symbol_glyphs = "·↑→↓←▲►▼◄★"

    def draw(self, rng: np.random.Generator, size: int, count: int) -> Pair:
        """Open ground with scattered walls, and mazes with holes. The goal can be reached."""
        check_side(size)
        chance = rng.random((count, size, size))
        ground = chance > rng.uniform(0, _MOST_WALLS, (count, 1, 1))
        mazes = rng.random(count) < _MAZE_SHARE
        ground[mazes] = perfect_mazes(rng, size, mazes.sum()) | (chance[mazes] < _KNOCKED_OUT)
        x = ground.astype(np.int32)
        place_end(rng, x, GOAL, ground & (sum(neighbours(x)) > 0))
        place_end(rng, x, START, (x == OPEN) & (searched(x) != UNREACHED))
        return x, searched(x)

    def correct_step(self, x: Array, values: Array, xp: ModuleType) -> Array:
        """A cell keeps its pointer, or else points to the first neighbour that has been reached.

        It is marked if it is the start, or if a marked neighbour points to it.
        """
        values = xp.where((values == self.symbols) | (x < WALL), UNREACHED, values)
        around = neighbours(values, xp)
        pointer = xp.where(values >= MARKED_POINTERS[0], values - len(POINTERS), values)
        pointer = xp.where(values == ARRIVED, UNREACHED, pointer)
        marked = x == START
        for side, neighbour in enumerate(around):
            first = (pointer == UNREACHED) & (neighbour != UNREACHED)
            pointer = xp.where(first, POINTERS[side], pointer)
            marked = marked | (neighbour == MARKED_POINTERS[side - 2])  # The opposite way.
        pointer = xp.where(marked & (pointer != UNREACHED), pointer + len(POINTERS), pointer)
        return xp.where(x == GOAL, ARRIVED, xp.where(x == WALL, UNREACHED, pointer))

    def marks(self, values: np.ndarray) -> np.ndarray:
        return (values >= MARKED_POINTERS[0]) & (values <= ARRIVED)

    def undecided(self, values: np.ndarray) -> np.ndarray:
        return values <= UNREACHED
