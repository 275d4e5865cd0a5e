"""Tasks on graphs: what all of them share, and the one made of a user's own graphs."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, cast

import networkx as nx
import numpy as np
import scipy

from keras_lss.errors import InputError, located, terminal_text, users_code
from keras_lss.runtime.files import source_name
from keras_lss.runtime.progress import say
from keras_lss.tasks.base import (
    ABSENT,
    Array,
    Attempt,
    BaseTask,
    Batch,
    CheckedSolution,
    Dataset,
    Ending,
    Ints,
    Shape,
    Solution,
    SolveMany,
    padded,
)
from keras_lss.tasks.graphs import graph as graphs
from keras_lss.tasks.graphs.files import parse_graphs, read_graphs
from keras_lss.tasks.graphs.graph import HEAD, NODE, ROLES, Attributes, Graph, Positions, node_sums
from keras_lss.tasks.layout import Layout

Answers = Literal["nodes", "edges", "pointers"]

_MAX_DRAWN = 100_000
_MOST_TRACED = 2**16
_STOCK = 4_096  # Training graphs of each size.


@dataclass(frozen=True)
class GraphSolution(CheckedSolution):
    """`values` maps each node, or each edge, to its answer or to `None`.

    If the task can check an answer, `converged` is true only for a right one.
    """

    answers: Answers = field(repr=False)
    numbers: np.ndarray = field(repr=False, compare=False)  # The values as `Graph.y` holds them.

    def as_dict(self) -> dict[str, object]:
        pairs = self.values.items()
        if self.answers == "edges":
            return self._reply(values=[[*map(str, edge), y] for edge, y in pairs])
        if self.answers == "nodes":
            return self._reply(values={str(node): y for node, y in pairs})
        return self._reply(parents={str(node): to if to is None else str(to) for node, to in pairs})


class TaskOnGraphs(BaseTask):
    """Base class for a task that draws its own graphs.

        class Leaves(TaskOnGraphs):
            def draw(self, rng, size):
                graph = nx.random_labeled_tree(size, seed=int(rng.integers(2**31)))
                nx.set_node_attributes(graph, {n: int(d == 1) for n, d in graph.degree}, "y")
                return graph

    Attributes:
        answers: Where they stand: on "nodes", on "edges", or as "pointers" to a neighbour. A
            pointer is a yes or a no at each half of an edge, and at the node for one to itself.
        symbols, node_symbols, edge_symbols: How many values `y`, and the two kinds of `x`, take.
        directed: Whether the graphs are directed.
        keeps_loops: Whether the network is given an edge from a node to itself.
        ignores_weights: Whether weights and parallel edges can make no difference to an answer.
            Otherwise a graph that has them is refused.
    """

    answers: Answers = "nodes"
    symbols = 2
    node_symbols = 1
    edge_symbols = 1
    directed = False
    keeps_loops = True
    ignores_weights = False

    flags: tuple[str, ...] = ("columns", "undirected")
    default_block = "graph"
    input_fields = Positions._fields[:3]
    noun, unit = "graph", "nodes"

    def draw(self, rng: np.random.Generator, size: int) -> nx.Graph:
        """A NetworkX graph of this many nodes, with the attributes that `GraphTask` reads."""
        raise NotImplementedError("a task on graphs defines draw(rng, size)")

    def draw_for_training(self, rng: np.random.Generator, size: int) -> nx.Graph:
        return self.draw(rng, size)

    def is_right(self, layout: Positions, x: Array, answers: Array, xp: ModuleType) -> Array:
        """A check that labels a finished answer, if there is one. `xp` is `numpy` or `ops`."""
        return None

    def max_iterations(self, nodes: Array) -> Array:
        """After how many solving gives up. The export calls it with a tensor."""
        return 4 * nodes + 8

    def evaluate(self, graph: Graph) -> np.ndarray | None:
        """The right answers, if they are known. A task that can work them out overrides it."""
        return graph.y

    def known_answers(self, graph: Graph) -> np.ndarray:
        if (y := self.evaluate(graph) if graph.y is None else graph.y) is None:
            key = "parent" if self.answers == "pointers" else "y"
            raise InputError(f"{graph.place or 'the graph'}: has no answers in the attribute {key}")
        return y

    def check_settings(self) -> None:
        if self.answers not in ("nodes", "edges", "pointers"):
            raise InputError(f"answers is nodes, edges or pointers, not {self.answers!r}")

    @property
    def cell_symbols(self) -> int:
        return ROLES * max(self.node_symbols, self.edge_symbols)

    def as_example(self, given: object, largest: int = 0, **options: Any) -> Graph:
        undirected = options.pop("undirected", False)
        columns = options.pop("columns", None) if isinstance(given, str) else None
        for option in options:
            raise InputError(f"{option} has no effect on this model")
        if isinstance(given, str):
            content = given.encode(errors="surrogatepass")
            (_, given), *more = parse_graphs(content, self.directed, columns).graphs
            if more:
                raise InputError(f"the text holds {len(more) + 1} graphs; pass one at a time")
        elif isinstance(given, Graph):
            return given
        return self._admitted(given, undirected)

    def _admitted(self, given: object, undirected: bool) -> Graph:
        """Refuse a graph whose direction would be lost, unless the user has asked for that."""
        given = graphs.from_matrix(given) if scipy.sparse.issparse(given) else given
        if not isinstance(given, Graph | nx.Graph):
            kinds = "a NetworkX graph, a sparse matrix or an edge list's text"
            raise InputError(f"expected {kinds}, not {type(given).__name__}")
        if self.directed and undirected:
            raise InputError("--undirected has no effect on a model of directed graphs")
        if not (self.directed or undirected):
            if isinstance(given, Graph):
                graphs.refuse_direction(given, repeats_matter=not self.ignores_weights)
            elif given.is_directed():
                graphs.refuse_direction(graphs.from_networkx(given, None), repeats_matter=False)
        return self.prepared(given)

    def prepared(self, given: Graph | nx.Graph) -> Graph:
        """As arrays, with each edge once."""
        graph = given if isinstance(given, Graph) else graphs.from_networkx(given, self.answers)
        if not graph.names:
            raise InputError("has no nodes")
        if not self.ignores_weights:
            graphs.refuse_weights_and_repeats(graph)
        graph = replace(graph, directed=graph.directed and self.directed)
        graph = graphs.simplified(graph, self.keeps_loops, self.answers == "edges")
        graphs.check_size(len(graph.names), len(graph.edges))
        return graph

    def examples_in(self, path: Path, largest: int = 0, **flags: Any) -> Iterator[Graph]:
        undirected, columns = flags.pop("undirected", False), flags.pop("columns", None)
        with located(name := source_name(path)):
            contents = read_graphs(path, self.directed, columns)
        found = []
        for place, given in contents.graphs:
            with located(name + place):
                found.append(replace(self._admitted(given, undirected), place=name + place))
        self.say_what_was_read(name, contents.form, found)
        for graph in found:
            with located(graph.place):
                example = self.as_example(graph, **flags)
            yield example

    def say_what_was_read(self, name: str, form: str, found: Sequence[Graph]) -> None:
        nodes, edges = (sum(len(getattr(g, key)) for g in found) for key in ("names", "edges"))
        several = f"{len(found):,} graphs with " if len(found) > 1 else ""
        kind = "directed" if self.directed else "undirected"
        counts = f"{several}{nodes:,} nodes and {edges:,} {kind} edges"
        weighted = any(graph.weighted for graph in found)
        say(f"{name}: read {form}: {counts}{'; this task takes no weights' * weighted}")

    def check_example(self, graph: Graph) -> None:
        if graph.directed != self.directed:
            raise InputError("this model takes directed graphs; convert it with to_directed()")
        limits = {"node": (graph.x, self.node_symbols), "edge": (graph.edge_x, self.edge_symbols)}
        for noun, (x, limit) in limits.items():
            if x is None and limit > 1:
                raise InputError(f"this model needs the attribute x on every {noun}")
            for at in np.flatnonzero(x is not None and x >= limit).tolist():
                name = (graph.names if noun == "node" else graph.edge_names)[at]
                raise InputError(f"{noun} {name!r:.80}: x is past this model's 0 to {limit - 1}")

    def is_batch(self, given: object) -> bool:
        return not isinstance(given, nx.Graph) and super().is_batch(given)

    def paired(self, x: Iterable[object], y: object = None) -> Iterator[Graph]:
        if y is not None:
            raise InputError("graphs hold their own answers; pass GraphTask(graphs)")
        return map(self.as_example, x)

    def predicted(self, batch: Array, solve_many: SolveMany) -> Ints | None:
        """A row for each graph. A pointer is the number of a node."""
        if isinstance(batch, Mapping):
            return None
        if not (found := list(solve_many(batch)) if self.is_batch(batch) else []):
            raise InputError("predict takes several graphs; for one, use solve")
        return padded([cast(GraphSolution, solution).numbers for solution in found])

    def shape_of(self, graph: Graph) -> Shape:
        return (len(graph.names) + 2 * len(graph.edges),)

    def size_of(self, graph: Graph) -> int:
        return len(graph.names)

    def batch_of(self, examples: Sequence[Graph], shape: Shape) -> Batch:
        layouts = [graph.layout._asdict() for graph in examples]
        return {key: padded([each[key] for each in layouts], shape) for key in self.input_fields}

    def slots_in(self, inputs: Mapping[str, Array]) -> Array:
        role, present = inputs["symbol"] % ROLES, self.present_in(inputs)
        slots = {"nodes": role == NODE, "edges": (role > NODE) & (role < HEAD)}
        return slots.get(self.answers, present)

    def cap_of(self, graph: Graph) -> int:
        return self.max_iterations(len(graph.names))

    def read_off(
        self, layout: Positions, x: Array, values: Array, xp: ModuleType = np
    ) -> tuple[Array, Array]:
        """The answers, with −1 for none; and whether they are whole, or right if that is known."""
        nodes, clear = xp.shape(x)[0], True
        if self.answers == "pointers":
            counts = node_sums(layout, xp.where(values == 1, 1, 0), nodes, xp)
            chosen = node_sums(layout, xp.where(values == 1, layout.neighbour, 0), nodes, xp)
            answers, clear = xp.where(counts == 1, chosen, ABSENT), xp.all(counts < 2)
        else:
            tails = layout.places[nodes : (xp.shape(values)[0] + nodes) // 2]
            answers = xp.take(values, tails if self.answers == "edges" else layout.places[:nodes])
            answers = xp.where(answers == self.symbols, ABSENT, answers)
        if (good := self.is_right(layout, x, answers, xp)) is None:
            good = xp.all((values != self.symbols) | ~self.slots_in(layout._asdict()))
        return answers, good & clear

    def solution_of(self, graph: Graph, as_read: Graph, ending: Ending) -> GraphSolution:
        values = ending.values[: len(graph.layout.symbol)]
        numbers, good = self.read_off(graph.layout, graph.features[0], values)
        meanings = [*(graph.names if self.answers == "pointers" else range(self.symbols)), None]
        keys = graph.edge_names if self.answers == "edges" else graph.names
        found = dict(zip(keys, map(meanings.__getitem__, numbers.tolist()), strict=True))
        problem = "the model's answer is wrong or unfinished" if ending.stopped > good else None
        solution = found, ending.iterations, bool(ending.stopped and good)
        return GraphSolution(*solution, self.answers, numbers, problem=problem)

    def shown(self, graph: Graph, solution: Solution) -> str:
        rows = (
            (*key, y) if self.answers == "edges" else (key, y) for key, y in solution.values.items()
        )
        cells = ((terminal_text("." if c is None else str(c)) for c in row) for row in rows)
        return "\n".join(map("\t".join, cells))

    def generate(
        self, size: int, count: int = 1, *, seed: int = 0, **how: object
    ) -> Iterator[Graph]:
        if not 0 < size <= _MAX_DRAWN or count < 0 or seed < 0:
            raise InputError(f"a size is from 1 to {_MAX_DRAWN:,} nodes; a count or seed from 0")
        rng = np.random.default_rng([seed, size])
        return (self._drawn(self.draw, rng, size, **how) for _ in range(count))

    def _drawn(
        self, draw: Callable[..., nx.Graph], rng: np.random.Generator, size: int, **how: object
    ) -> Graph:
        with users_code(f"{type(self).__name__}.draw"):
            self.check_example(graph := self._admitted(draw(rng, size, **how), False))
            y = self.known_answers(graph)
            if self.answers != "pointers" and y.max(initial=0) >= self.symbols:
                raise InputError(f"y is {y.max()}, and the task has {self.symbols} symbols")
            return replace(graph, y=y)

    def to_text(self, graph: Graph) -> str:
        """NetworkX's node-link form."""
        nodes: list[Attributes] = [{"id": name} for name in graph.names]
        edges = [{"source": tail, "target": head} for tail, head in graph.edge_names]
        columns = [(nodes, "x", graph.x), (edges, "x", graph.edge_x)]
        if self.answers == "pointers":
            names = np.fromiter([*graph.names, None], object)
            columns.append((nodes, "parent", names[graph.y]))
        else:
            columns.append((edges if self.answers == "edges" else nodes, "y", graph.y))
        for items, key, values in columns:
            for item, value in zip(items, [] if values is None else values.tolist(), strict=False):
                item[key] = value
        keys = {"directed": graph.directed, "multigraph": False, "nodes": nodes, "edges": edges}
        return json.dumps(keys, default=int)

    @lru_cache(64)  # noqa: B019
    def _stock(self, size: int) -> tuple[list[Graph], Shape]:
        """Drawn once, since a step would take longer to draw than to learn from."""
        rng = np.random.default_rng([0, size, 1])
        stock = [self._drawn(self.draw_for_training, rng, size) for _ in range(_STOCK)]
        return stock, max(map(self.shape_of, stock))

    def training_examples(self, rng: np.random.Generator, size: int, count: int) -> list[Graph]:
        return [self._stock(size)[0][row] for row in rng.integers(_STOCK, size=count)]

    def training_shape(self, size: int) -> Shape:
        return self._stock(size)[1]

    def answers_in(self, examples: Sequence[Graph], shape: Shape) -> Ints:
        return padded([self._at_positions(graph) for graph in examples], shape)

    def _at_positions(self, graph: Graph) -> np.ndarray:
        layout, answers = graph.layout, np.full(self.shape_of(graph), ABSENT)
        if (y := self.evaluate(graph) if graph.y is None else graph.y) is None:
            return answers
        if self.answers == "pointers":  # Of two edges to the parent, the first says yes.
            hits = np.flatnonzero(layout.neighbour == y[layout.node])
            firsts = hits[np.diff(layout.node[hits], prepend=ABSENT) > 0]
            return np.bincount(firsts, minlength=len(layout.node))
        answers[layout.places[len(graph.names) * (self.answers == "edges") :][: len(y)]] = y
        return answers

    def mark(self, graph: Graph, solution: Solution) -> Attempt:
        found, y = cast(GraphSolution, solution).numbers, self.known_answers(graph)
        right = (found == y)[self._scored(y)]
        solved = solution.converged and bool(right.all())
        return Attempt(graph, solution, len(graph.names), right, solved)

    def places(self, graph: Graph) -> tuple[Sequence[object], Ints]:
        names = graph.edge_names if self.answers == "edges" else graph.names
        scored = np.flatnonzero(self._scored(self.known_answers(graph))).tolist()
        return [names[at] for at in scored], np.zeros(len(scored), np.int32)

    def _scored(self, y: np.ndarray) -> np.ndarray:
        return (y != ABSENT) | (self.answers == "pointers")

    def layout_of(self, graph: Graph) -> Layout:
        """The half of an edge that a has towards b is named a>b, or a<b if it points at a."""
        if (count := len(graph.layout.node)) > _MOST_TRACED:
            raise InputError(f"a trace takes {_MOST_TRACED:,} nodes and half-edges, not {count:,}")
        symbols, _, _, nodes, neighbours, _ = (each.tolist() for each in graph.layout)
        # A node that is itself called a>b stands in quotes, so that no two positions share a name.
        names = [
            json.dumps(name, ensure_ascii=False) if set(name) & set('<>"') else name
            for name in map(str, graph.names)
        ]
        positions = []
        for symbol, node, other in zip(symbols, nodes, neighbours, strict=True):
            arrow = "<" if symbol % ROLES >= HEAD and (graph.directed or node == other) else ">"
            end = "" if symbol % ROLES == NODE else arrow + names[other]
            positions.append({"name": names[node] + end, "given": str(symbol // ROLES)})
        values = ["no", "yes"] if self.answers == "pointers" else map(str, range(self.symbols))
        return Layout(positions, list(values))


class Graphs(TaskOnGraphs):
    """What a model keeps of the graphs that it was trained on."""

    given_only = True

    def __init__(
        self,
        answers: Answers = "nodes",
        symbols: int = 0,
        node_symbols: int = 1,
        edge_symbols: int = 1,
        directed: bool = False,
    ) -> None:
        if not symbols:
            raise InputError("needs graphs: pass --data FILE.jsonl, or task=GraphTask(graphs)")
        self.answers, self.symbols, self.directed = answers, symbols, directed
        self.node_symbols, self.edge_symbols = node_symbols, edge_symbols

    def generate(
        self, size: int, count: int = 1, *, seed: int = 0, **how: object
    ) -> Iterator[Graph]:
        raise InputError("a model of given graphs can draw no more; pass --data, or a GraphTask")

    @classmethod
    def load(cls, path: Path, columns: str | None = None, **options: object) -> "GraphTask":
        with located(name := source_name(path)):
            contents = read_graphs(path, directed=False, columns=columns)
            task = GraphTask(graph for _, graph in contents.graphs)
        task.say_what_was_read(name, contents.form, task.examples)
        return task


class GraphTask(Graphs, Dataset):
    """A task made of a user's own graphs and their final answers.

        run = keras_lss.train("graphs", task=GraphTask(graphs), out="run")

    Args:
        graphs: NetworkX graphs, all directed or none, without weights or parallel edges. Nodes
            and edges may have a feature `x`, an integer from 0. The answers are `y` on the nodes,
            or `y` on the edges, or `parent` on the nodes, which names a neighbour or the node
            itself. A `y` of −1 is not scored.
    """

    kind = "graphs"

    def __init__(self, graphs: Iterable[nx.Graph]) -> None:
        self.graphs: Sequence[nx.Graph] = list(graphs) if self.is_batch(graphs) else []
        if not (self.graphs and all(isinstance(graph, nx.Graph) for graph in self.graphs)):
            raise InputError(
                "expected NetworkX graphs: in a list, in JSON Lines, GraphML, GML or GEXF"
            )
        self.answers, self.directed = _answers_of(self.graphs), self.graphs[0].is_directed()
        self.examples = []
        for number, graph in enumerate(self.graphs, 1):
            with located(place := f"graph {number}"):
                if graph.is_directed() != self.directed:
                    raise InputError("the graphs must be all directed or all undirected")
                self.examples.append(replace(self.prepared(graph), place=place))
        features = [graph.features for graph in self]
        self.node_symbols, self.edge_symbols = map(_symbols, zip(*features, strict=True))
        for graph in self:
            with located(graph.place):
                self.check_example(graph)
        answers = list(map(self.known_answers, self))
        self.symbols = 2 if self.answers == "pointers" else max(2, _symbols(answers))
        keys = ("answers", "symbols", "node_symbols", "edge_symbols", "directed")
        options = {key: getattr(self, key) for key in keys}
        self.task_keys = {"size": max(map(len, self.graphs)), "options": options}
        arrays = [*(field for graph in self for field in graph.layout), *answers]
        self.digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()

    def as_pair(self) -> tuple[Sequence[nx.Graph], None]:
        return self.graphs, None


def _symbols(arrays: Iterable[np.ndarray]) -> int:
    return 1 + max(int(array.max(initial=0)) for array in arrays)


def _answers_of(graphs: Sequence[nx.Graph]) -> Answers:
    found: dict[Answers, bool] = {
        "nodes": any(nx.get_node_attributes(graph, "y") for graph in graphs),
        "edges": any(nx.get_edge_attributes(graph, "y") for graph in graphs),
        "pointers": any(nx.get_node_attributes(graph, "parent") for graph in graphs),
    }
    if sum(found.values()) != 1:
        raise InputError("the answers must be just one of: y on nodes, y on edges, parent on nodes")
    return max(found, key=found.__getitem__)
