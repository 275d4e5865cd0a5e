"""A user's own graphs as a task: inputs and final answers, and nothing else."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import networkx as nx
import numpy as np

from keras_lss.errors import InputError, located
from keras_lss.runtime.files import source_name
from keras_lss.tasks.base import Dataset
from keras_lss.tasks.graphs.files import read_graphs
from keras_lss.tasks.graphs.graph import Graph
from keras_lss.tasks.graphs.task import Answers, TaskOnGraphs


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
