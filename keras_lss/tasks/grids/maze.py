"""Perfect mazes, in which one path joins any two cells. The answer is that path alone."""

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse import csgraph

from keras_lss.errors import InputError
from keras_lss.tasks.grids import routes
from keras_lss.tasks.grids.maps import GOAL, OPEN, START, WALL, Point

OFF, ON = 0, 1

_IRREGULAR_SHARE = 0.4
_PRUNING_ROUNDS, _GROWING_ROUNDS = 8, 12


class Maze(routes.RouteTask):
    """Each cell is off the path or on it."""

    symbols = 2
    symbol_names = ("off", "on")
    symbol_glyphs = "·●"

    def draw(
        self, rng: np.random.Generator, size: int, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        x = perfect_mazes(rng, size, count).astype(np.int32)
        for end in (START, GOAL):
            routes.place_end(rng, x, end, x == OPEN)
        return x, self.answers(x)

    def answers(self, x: np.ndarray) -> np.ndarray:
        return (routes.searched(x) >= routes.MARKED_POINTERS[0]).astype(np.int32)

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
    routes.check_side(size)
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
        tips = (sum(routes.neighbours(ground.view(np.int8))) == 1) & (colour == number % 2)
        ground[tips & (rng.random(ground.shape) < (0.5 if growing else 0.9))] = growing
    return ground
