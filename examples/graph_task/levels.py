"""A graph task of your own: each node of a tree gives its distance from the root, mod 3."""

from typing import Any

import networkx as nx
import numpy as np

from keras_lss import parts


class Levels(parts.TaskOnGraphs):
    node_symbols = 2  # 1 marks the root.
    symbols = 3

    def draw(self, rng: np.random.Generator, size: int) -> Any:
        tree = nx.random_labeled_tree(size, seed=int(rng.integers(2**31)))
        for node, depth in nx.shortest_path_length(tree, int(rng.integers(size))).items():
            tree.nodes[node].update(x=int(depth == 0), y=depth % 3)
        return tree
