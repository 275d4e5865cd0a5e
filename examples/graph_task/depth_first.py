"""Depth-first search from node 0, lowest neighbour first, as a pointer to each node's parent."""

from typing import Any

import networkx as nx
import numpy as np

from keras_lss import parts
from keras_lss.tasks.graphs.algorithms import connected_graph


class DepthFirst(parts.TaskOnGraphs):
    answers = "pointers"
    node_symbols = 2  # 1 marks the start.

    def draw(self, rng: np.random.Generator, size: int, shape: str = "random") -> Any:
        graph = connected_graph(rng, size, shape)
        nx.set_node_attributes(graph, {node: int(node == 0) for node in graph}, "x")
        parents = nx.dfs_predecessors(graph, 0, sort_neighbors=sorted)
        nx.set_node_attributes(graph, {0: 0} | parents, "parent")
        return graph

    def draw_for_training(self, rng: np.random.Generator, size: int) -> Any:
        return self.draw(rng, int(rng.integers(max(4, size // 2), size + 1)))

    def how_drawn(self, shape: str, depth: int | None, leaves: int | None) -> dict[str, Any]:
        return {"shape": shape}
