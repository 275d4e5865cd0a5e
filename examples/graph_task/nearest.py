"""A graph task of your own: each node takes the highest colour among its nearest coloured nodes."""

from typing import Any

import networkx as nx
import numpy as np

from keras_lss import parts


class Nearest(parts.TaskOnGraphs):
    node_symbols = 4  # 0 is no colour.
    symbols = 4

    def draw(self, rng: np.random.Generator, size: int) -> Any:
        graph = nx.connected_watts_strogatz_graph(size, 4, 0.2, seed=int(rng.integers(2**31)))
        coloured = rng.choice(size, 3, replace=False).tolist()
        nx.set_node_attributes(graph, 0, "x")
        colours = {node: int(rng.integers(1, 4)) for node in coloured}
        nx.set_node_attributes(graph, colours, "x")
        for layer in list(nx.bfs_layers(graph, coloured))[1:]:
            colours |= {node: max(colours.get(near, 0) for near in graph[node]) for node in layer}
        nx.set_node_attributes(graph, colours, "y")
        return graph
