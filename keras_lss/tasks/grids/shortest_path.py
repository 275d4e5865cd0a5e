"""Shortest paths on any map, by Lee's algorithm as a rule for each cell.

A wave spreads from the goal, and leaves in each cell a pointer to where it came from. Once it
has reached the start, a mark follows the pointers back. Ten symbols serve a map of any size.
"""

from typing import Any

import numpy as np

from keras_lss.tasks.grids import routes
from keras_lss.tasks.grids.maps import GOAL, OPEN, START, WALL
from keras_lss.tasks.grids.maze import perfect_mazes
from keras_lss.tasks.grids.routes import ARRIVED, MARKED_POINTERS, POINTERS, UNREACHED

_WAYS = ("up", "right", "down", "left")
_MAZE_SHARE = 0.3
_MOST_WALLS = 0.4  # The share of cells, on a map of scattered walls.
_KNOCKED_OUT = 0.15  # The share of a maze's walls.


class ShortestPath(routes.RouteTask):
    symbols = ARRIVED + 1
    symbol_names = ("unreached", *_WAYS, *(f"path_{way}" for way in _WAYS), "goal")
    symbol_glyphs = "·↑→↓←▲►▼◄★"

    def draw(
        self, rng: np.random.Generator, size: int, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Open ground with scattered walls, and mazes with holes. The goal can be reached."""
        routes.check_side(size)
        chance = rng.random((count, size, size))
        ground = chance > rng.uniform(0, _MOST_WALLS, (count, 1, 1))
        mazes = rng.random(count) < _MAZE_SHARE
        ground[mazes] = perfect_mazes(rng, size, mazes.sum()) | (chance[mazes] < _KNOCKED_OUT)
        x = ground.astype(np.int32)
        routes.place_end(rng, x, GOAL, ground & (sum(routes.neighbours(x)) > 0))
        routes.place_end(rng, x, START, (x == OPEN) & (routes.searched(x) != UNREACHED))
        return x, routes.searched(x)

    def correct_step(self, x: Any, values: Any, xp: Any) -> Any:
        """A cell keeps its pointer, or else points to the first neighbour that has been reached.

        It is marked if it is the start, or if a marked neighbour points to it.
        """
        values = xp.where((values == self.symbols) | (x < WALL), UNREACHED, values)
        around = routes.neighbours(values, xp)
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
