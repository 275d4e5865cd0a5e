"""Breadth-first search and a greedy independent set, on the random graphs of SALSA-CLRS.

`evaluate` is the exact algorithm, for training and scoring. `is_right` checks a finished answer.
Only `prove` reads `ranked_by`, `right_answer` and `invariant`.
"""

from dataclasses import replace
from itertools import combinations
from math import log
from types import ModuleType

import networkx as nx
import numpy as np
import scipy

from keras_lss.errors import InputError
from keras_lss.tasks.base import ABSENT, Array
from keras_lss.tasks.graphs.graph import MAX_EDGES, Graph, Positions, from_networkx, node_sums
from keras_lss.tasks.graphs.task import TaskOnGraphs

SHAPES = ("random", "watts_strogatz", "delaunay")
_SMALLER_SIZES = (4, 7, 11, 13)


def connected_graph(rng: np.random.Generator, size: int, shape: str) -> nx.Graph:
    while True:
        seed = int(rng.integers(2**32))
        if shape == "watts_strogatz":
            near = min(int(rng.choice([4, 6, 8])), size)
            graph = nx.watts_strogatz_graph(size, near, rng.uniform(0.05, 0.2), seed)
        elif shape == "delaunay" and size > 2:
            triangles = scipy.spatial.Delaunay(rng.random((size, 2))).simplices.tolist()
            graph = nx.Graph(edge for corners in triangles for edge in combinations(corners, 2))
        else:
            graph = nx.fast_gnp_random_graph(size, rng.uniform(1, 3) * log(size) / size, seed)
        if nx.is_connected(graph):
            return graph


class Algorithm(TaskOnGraphs):
    """Loops, weights and repeated edges make no difference to its answer."""

    keeps_loops = False
    ignores_weights = True

    def draw(self, rng: np.random.Generator, size: int, shape: str = "random") -> nx.Graph:
        return connected_graph(rng, size, shape)

    def draw_for_training(self, rng: np.random.Generator, size: int) -> nx.Graph:
        return self.draw(rng, int(rng.choice([*(n for n in _SMALLER_SIZES if n < size), size])))

    def how_drawn(self, shape: str, depth: int | None, leaves: int | None) -> dict[str, object]:
        if shape not in SHAPES:
            raise InputError(f"--shape for graphs is {', '.join(SHAPES)}, not {shape!r}")
        return super().how_drawn("random", depth, leaves) | {"shape": shape}

    def prepared(self, given: Graph | nx.Graph) -> Graph:
        graph = from_networkx(given, None) if isinstance(given, nx.Graph) else given
        return super().prepared(replace(graph, directed=False) if type(graph) is Graph else graph)


class BreadthFirst(Algorithm):
    """A node's parent is its first neighbour one step nearer the source, which is its own.

    Args:
        lone_share: The share of training graphs in which one node loses all its edges.
    """

    answers = "pointers"
    node_symbols = 2  # 1 marks the source.
    flags = ("columns", "undirected", "source")
    ranked_by = "distance"

    def __init__(self, lone_share: float = 0.0) -> None:
        if not 0 <= lone_share <= 1:
            raise ValueError(f"lone_share is from 0 to 1, not {lone_share}")
        self.lone_share = lone_share

    def draw(self, rng: np.random.Generator, size: int, shape: str = "random") -> nx.Graph:
        graph = connected_graph(rng, size, shape)
        graph.nodes[int(rng.integers(size))]["x"] = 1
        return graph

    def draw_for_training(self, rng: np.random.Generator, size: int) -> nx.Graph:
        graph = super().draw_for_training(rng, size)
        if self.lone_share and rng.random() < self.lone_share:
            graph.remove_edges_from(list(graph.edges(int(rng.integers(len(graph))))))
        return graph

    def prepared(self, given: Graph | nx.Graph) -> Graph:
        graph = super().prepared(given)
        marks = nx.get_node_attributes(given, "x") if isinstance(given, nx.Graph) else {}
        if [mark for mark in marks.values() if mark != 0] != [1]:
            return graph
        return self.as_example(graph, source=max(marks, key=marks.__getitem__))

    def as_example(self, given: object, largest: int = 0, **options: object) -> Graph:
        source = options.pop("source", None)
        graph = super().as_example(given, largest, **options)
        if source is None:
            return graph
        names, name = graph.names, source
        if name not in names:
            names, name = list(map(str, names)), str(source)
        if name not in names:
            some = ", ".join(map(str, names[:3]))
            raise InputError(f"the source {source!r:.80} is none of its nodes: {some:.80}, …")
        x = np.bincount([names.index(name)], minlength=len(names))
        return replace(graph, x=x, y=None)

    def check_example(self, graph: Graph) -> None:
        if graph.x is None:
            raise InputError("name the node to start from, with --source (in Python, source=…)")
        super().check_example(graph)

    def evaluate(self, graph: Graph) -> np.ndarray:
        *_, node, neighbour, _ = graph.layout
        matrix = scipy.sparse.csr_matrix((np.ones(len(node)), (node, neighbour)))
        source = graph.features[0].argmax()
        depth = scipy.sparse.csgraph.dijkstra(matrix, indices=source, unweighted=True)
        nearer = np.flatnonzero(depth[neighbour] < depth[node])
        children, firsts = np.unique(node[nearer], return_index=True)
        parents = np.full(len(depth), ABSENT)
        parents[children], parents[source] = neighbour[nearer[firsts]], source
        return parents

    def is_right(self, layout: Positions, x: Array, answers: Array, xp: ModuleType) -> Array:
        """The pointers lead to the source, and no edge offers a shorter way or an earlier one."""
        nodes, reached = xp.take(layout.node, layout.places[: xp.shape(x)[0]]), answers != ABSENT
        above = xp.where(reached, answers, nodes)
        depth = xp.where(above == nodes, 0, 1)
        for _ in range(MAX_EDGES.bit_length()):  # Each pass doubles how far up `above` lies.
            if xp is np and not depth.take(above).any():  # The rest would change nothing.
                break
            depth, above = depth + xp.take(depth, above), xp.take(above, above)
        rooted = xp.all((xp.take(x, above) == 1) == reached) & xp.all((x == 0) | (depth == 0))
        gain = xp.take(depth, layout.node) - xp.take(depth, layout.neighbour) - 1
        best = (gain < 0) | ((gain == 0) & (xp.take(answers, layout.node) <= layout.neighbour))
        together = xp.take(reached, layout.node) == xp.take(reached, layout.neighbour)
        return rooted & xp.all(best & together)

    def invariant(self, stage: str, answer: int | None, on_edge: bool) -> set[int | None]:
        """A node's edges are empty until the search reaches it, and all else is right."""
        return {None if on_edge and stage == "waiting" else answer}


class IndependentSet(Algorithm):
    """In order, each node joins the set unless an earlier neighbour has."""

    ranked_by = "order"

    def evaluate(self, graph: Graph) -> np.ndarray:
        chosen = [1] * len(graph.names)
        for earlier, later in sorted(np.sort(graph.edges).tolist()):
            chosen[later] &= 1 - chosen[earlier]
        return np.array(chosen)

    def is_right(self, layout: Positions, x: Array, answers: Array, xp: ModuleType) -> Array:
        blocks = (layout.neighbour < layout.node) & (xp.take(answers, layout.neighbour) == 1)
        blocked = node_sums(layout, xp.where(blocks, 1, 0), xp.shape(x)[0], xp) > 0
        return xp.all(answers == xp.where(blocked, 0, 1))

    def right_answer(self, x: int, nearer: frozenset[int]) -> int:
        return int(1 not in nearer)

    def invariant(self, stage: str, answer: int | None, on_edge: bool) -> set[int | None]:
        """A node is right once its turn has passed, and until then it is right or empty."""
        return {answer} if stage == "done" else {answer, None}
