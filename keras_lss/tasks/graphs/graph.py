"""A graph as arrays, and how it is laid out for a network.

There is one axis of positions. Each node is followed by its halves of its edges, in the order of
its neighbours, so a hub costs no more than its own edges.
"""

import re
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple
from unicodedata import normalize

import numpy as np
import scipy

from keras_lss.errors import InputError
from keras_lss.runtime.machine import MAX_MODULUS
from keras_lss.tasks.base import ABSENT, Array, Ints

if TYPE_CHECKING:  # Every model imports this file, and NetworkX is slow to load.
    import networkx as nx

MAX_EDGES = 4_000_000
MAX_NODES = 2 * MAX_EDGES

# A position's symbol is ROLES · feature + role. The role grows by 1 if the neighbour comes earlier.
NODE, TAIL, HEAD, ROLES = 0, 1, 3, 5

INTEGER = re.compile(r"[-+]?[0-9]{1,100}(\.0)?")  # As pandas may write one.

Attributes = dict[str, Any]  # Of a node or an edge, as NetworkX holds them.


class Positions(NamedTuple):
    """A network is given the first three."""

    symbol: Array
    owner: Array  # The position of the node that this one belongs to.
    twin: Array  # The position of the edge's other half. A node is its own twin.
    node: Array  # The owner's number,
    neighbour: Array  # and that of the twin's owner.
    places: Array  # The positions of the nodes, the edges' tails, and their heads.


def lay_out(
    x: Array, edges: Array, edge_x: Array, directed: bool, xp: ModuleType = np
) -> Positions:
    """`xp` is `numpy`, or `keras.ops` with int64. With no direction, the tail comes earlier."""
    tails, heads = edges[:, 0], edges[:, 1]
    if not directed:
        tails, heads = xp.minimum(tails, heads), xp.maximum(tails, heads)
    nodes = xp.cumsum(xp.ones_like(x), dtype=x.dtype) - 1
    node, neighbour = xp.concatenate([nodes, tails, heads]), xp.concatenate([nodes, heads, tails])
    halves = ROLES * edge_x + TAIL, ROLES * edge_x + HEAD
    symbol = xp.concatenate([ROLES * x + NODE, *halves])
    symbol = xp.where(neighbour < node, symbol + 1, symbol)
    rank = xp.concatenate([0 * x, 2 * heads + 1, 2 * tails + 2])
    order = xp.argsort(node * (2 * xp.sum(xp.ones_like(x)) + 1) + rank)  # The sum is int64.
    if xp is np:  # Several times quicker than a second sort.
        places = np.empty_like(node)
        places[order] = np.arange(len(order), dtype=node.dtype)
    else:
        places = xp.argsort(order)
    firsts, seconds = xp.shape(x)[0], xp.shape(x)[0] + xp.shape(edges)[0]
    twin = xp.concatenate([places[:firsts], places[seconds:], places[firsts:seconds]])
    symbol, twin, node, neighbour = (xp.take(f, order) for f in (symbol, twin, node, neighbour))
    return Positions(symbol, xp.take(places, node), twin, node, neighbour, places)


def node_sums(layout: Positions, values: Array, nodes: Array, xp: ModuleType) -> Array:
    """Over the positions of each node."""
    sums = xp.concatenate([0 * values[:1], xp.cumsum(values)])
    bounds = xp.concatenate([xp.take(sums, layout.places[:nodes]), sums[-1:]])
    return bounds[1:] - bounds[:-1]


@dataclass(frozen=True, eq=False)
class Graph:
    names: Sequence[Hashable]  # Of the nodes, in their order.
    edges: np.ndarray  # [edges, 2]: numbers of nodes.
    directed: bool
    x: np.ndarray | None = None
    edge_x: np.ndarray | None = None
    y: np.ndarray | None = None  # For each node or edge, if known. A pointer is a node's number.
    place: str = ""
    weighted: bool = False  # Whether it came with weights other than 1, which no network is given.

    @cached_property
    def features(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the nodes and of the edges; 0 if the graph has none."""
        x = np.zeros(len(self.names), np.int64) if self.x is None else self.x
        return x, np.zeros(len(self.edges), np.int64) if self.edge_x is None else self.edge_x

    @cached_property
    def layout(self) -> Positions:
        x, edge_x, edges = (array.astype(np.int32) for array in (*self.features, self.edges))
        return lay_out(x, edges, edge_x, self.directed)

    @property
    def edge_names(self) -> list[tuple[Hashable, Hashable]]:
        return [(self.names[tail], self.names[head]) for tail, head in self.edges.tolist()]


def check_size(nodes: int, edges: int) -> None:
    for count, noun, limit in ((edges, "edges", MAX_EDGES), (nodes, "nodes", MAX_NODES)):
        if count > limit:
            raise InputError(f"{count:,} {noun} are over the limit of {limit:,}")


def spelling(name: object) -> str:
    """The same for 1 and "1", and for an accent however it was saved."""
    return normalize("NFC", str(name))


def numbered(names: Collection[Hashable]) -> dict[Hashable, int]:
    """Nodes are ordered by their names if all are integers, and else as they stand."""
    if all(INTEGER.fullmatch(str(name)) for name in names):
        names = sorted(names, key=lambda name: int(str(name).removesuffix(".0")))
    return {name: number for number, name in enumerate(names)}


def from_matrix(matrix: "scipy.sparse.sparray | np.ndarray") -> Graph:
    """Every stored entry is an edge, from its row to its column."""
    matrix = scipy.sparse.coo_array(matrix)
    if matrix.shape != matrix.shape[:1] * 2:
        raise InputError(f"the matrix of a graph is square, and this one is {matrix.shape}")
    edges, weighted = np.stack(matrix.coords, 1, dtype=np.int64), bool((matrix.data != 1).any())
    return Graph(range(matrix.shape[0]), edges, directed=True, weighted=weighted)


def from_networkx(source: "nx.Graph", answers: str | None) -> Graph:
    """`answers` says where `y` stands. With `None`, no attribute is read."""
    check_size(len(source), source.number_of_edges())
    number_of = numbered(source.nodes)
    ends = np.fromiter((number_of[name] for pair in source.edges() for name in pair), np.int64)
    graph = Graph(list(number_of), ends.reshape(-1, 2), source.is_directed())
    if answers is None:
        return graph
    nodes = [(name, source.nodes[name]) for name in graph.names]
    edges = [((tail, head), keys) for tail, head, keys in source.edges(data=True)]
    if answers == "pointers":
        y = _pointers(source, number_of)
    else:
        y = _integers(answers[:-1], nodes if answers == "nodes" else edges, "y", ABSENT)
    x, edge_x = _integers("node", nodes), _integers("edge", edges)
    weighted = any(keys.get("weight", 1) != 1 for _, keys in edges)
    return replace(graph, x=x, edge_x=edge_x, y=y, weighted=weighted)


def _integers(
    noun: str, items: Sequence[tuple[object, Attributes]], key: str = "x", least: int = 0
) -> np.ndarray | None:
    if items and not any(key in keys for _, keys in items):
        return None
    allowed = set(range(least, MAX_MODULUS))  # 2.0 is among them.
    for name, keys in items:
        value = keys.get(key)
        if not (isinstance(value, Real | np.bool_) and value in allowed):
            found = f"not {value!r:.40}" if key in keys else "and it has none"
            raise InputError(
                f"{noun} {name!r:.80}: {key} must be an integer "
                f"from {least} to {MAX_MODULUS - 1}, {found}"
            )
    return np.array([keys[key] for _, keys in items], np.int64)


def _pointers(source: "nx.Graph", number_of: dict[Hashable, int]) -> Ints | None:
    parents = {name: keys["parent"] for name, keys in source.nodes.items() if "parent" in keys}
    for name, to in parents.items():
        near = to in source and (source.has_edge(name, to) or source.has_edge(to, name))
        if not (near or to is None or to == name):
            raise InputError(f"node {name!r:.80}: its parent {to!r:.80} is not a neighbour")
    numbers = [number_of.get(parents.get(name), ABSENT) for name in number_of]
    return np.array(numbers) if parents else None


def refuse_direction(graph: Graph, repeats_matter: bool) -> None:
    """For a model of undirected graphs. Direction means nothing if every edge has its reverse."""
    if not (graph.directed or repeats_matter):
        return
    tails, heads = graph.edges.T
    has_reverse = np.isin(heads * len(graph.names) + tails, tails * len(graph.names) + heads)
    if has_reverse.all() or not (graph.directed or has_reverse[tails != heads].any()):
        return
    tail, head = (graph.names[end] for end in graph.edges[has_reverse.argmin()])
    raise InputError(
        f"{'is directed' if graph.directed else 'lists only some of its edges both ways'}: "
        f"the edge from {tail!r:.80} to {head!r:.80} has no reverse. This model takes undirected "
        "graphs; to let every edge run both ways, pass --undirected (in Python, undirected=True)"
    )


def refuse_weights_and_repeats(graph: Graph) -> None:
    """A network is given neither, so an answer that depends on them would be wrong."""
    if graph.weighted:
        raise InputError(
            "its edges have weights, which a model is not given; if they matter, put them in the "
            "edges' attribute x as small integers from 0, and in either case delete the weights"
        )
    pairs, counts = np.unique(graph.edges @ [len(graph.names), 1], return_counts=True)
    for pair in pairs[counts > 1].tolist():
        edge = tuple(graph.names[end] for end in divmod(pair, len(graph.names)))
        raise InputError(
            f"edge {edge!r:.160} is repeated, and a model takes each edge once; merge parallel "
            "edges, as networkx.Graph(graph) does, and put their number in x if it matters"
        )


def simplified(graph: Graph, keeps_loops: bool, y_is_of_edges: bool) -> Graph:
    """Repeated edges become one, if they agree."""
    tails, heads = (graph.edges if graph.directed else np.sort(graph.edges)).T
    _, kept, copies = np.unique(tails * len(graph.names) + heads, True, True)
    rows = np.sort(kept[(tails[kept] != heads[kept]) | keeps_loops])

    def merged(values: np.ndarray | None) -> np.ndarray | None:
        for edge in () if values is None else np.flatnonzero(values != values[kept][copies]):
            raise InputError(f"edge {graph.edge_names[edge]} is repeated with another value")
        return None if values is None else values[rows]

    y = merged(graph.y) if y_is_of_edges else graph.y
    return replace(graph, edges=graph.edges[rows], edge_x=merged(graph.edge_x), y=y)
