"""A graph task of your own, with its proof: is each node's distance from the source even?"""

import networkx as nx
import numpy as np

from keras_lss import parts


class EvenDistance(parts.TaskOnGraphs):
    node_symbols = 2  # 1 marks the source.
    keeps_loops = False

    def draw(self, rng: np.random.Generator, size: int) -> nx.Graph:
        """A random tree, with some more edges."""
        graph = nx.random_labeled_tree(size, seed=int(rng.integers(2**31)))
        graph.add_edges_from(rng.integers(size, size=(rng.integers(size), 2)).tolist())
        for node, distance in nx.shortest_path_length(graph, int(rng.integers(size))).items():
            graph.nodes[node].update(x=int(distance == 0), y=int(distance % 2 == 0))
        return graph

    def draw_for_training(self, rng: np.random.Generator, size: int) -> nx.Graph:
        """The proof covers lone nodes, so the model must meet some, and graphs of one node."""
        graph = self.draw(rng, int(rng.choice([1, size // 2, size - 1])))
        # A node out of reach has no answer. A random one teaches the model to leave it empty.
        graph.add_node(len(graph), x=0, y=int(rng.integers(2)))
        return graph

    # Only `prove` reads the rest.
    ranked_by = "distance"

    def right_answer(self, x: int, nearer: frozenset[int]) -> int:
        """The source is even, and so is a node whose nearer neighbours are odd."""
        return int(x == 1 or 0 in nearer)

    def invariant(self, stage: str, answer: int | None, on_edge: bool) -> set[int | None]:
        """A node is empty until the search reaches it, and right from then on."""
        return {None if stage == "waiting" else answer}
