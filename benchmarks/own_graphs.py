"""Train the recipe `graphs`, with no flag, on small graphs, and score it on large ones.

    python benchmarks/own_graphs.py [TASK ...] [--seeds 10 11 12] [--nodes 1000]

Each run has its own 4,000 Watts–Strogatz graphs of 6 to 20 nodes, and its own 10 to be scored on.
"""

import argparse
import tempfile
import time
from collections.abc import Callable

import networkx as nx
import numpy as np
from measuring import chosen, start_as_a_command

import keras_lss

COLOURS, TRAINING_GRAPHS, SCORED_GRAPHS = 4, 4_000, 10
Marks = dict[int, int]  # The colour of each marked node.
Labelling = Callable[[nx.Graph, Marks], None]


def levels(graph: nx.Graph, marks: Marks) -> None:
    """The distance to the nearest marked node, mod 3."""
    for distance, layer in enumerate(nx.bfs_layers(graph, list(marks))):
        graph.add_nodes_from(layer, x=int(distance == 0), y=distance % 3)


def colour(graph: nx.Graph, marks: Marks) -> None:
    """The colour of the nearest marked node, and the larger colour at a tie."""
    found = dict(marks)
    for layer in list(nx.bfs_layers(graph, list(marks)))[1:]:
        found |= {node: max(found.get(near, 0) for near in graph[node]) for node in layer}
    for node in graph:
        graph.nodes[node].update(x=marks.get(node, -1) + 1, y=found[node])


def routes(graph: nx.Graph, marks: Marks) -> None:
    """How many of a node's neighbours are one step nearer to a marked node, up to 2."""
    nearer: set[int] = set()
    for layer in nx.bfs_layers(graph, list(marks)):
        for node in layer:
            graph.nodes[node].update(x=int(node in marks), y=min(len(nearer & {*graph[node]}), 2))
        nearer = set(layer)


def largest(graph: nx.Graph, marks: Marks) -> None:
    """The largest colour of any marked node, however far away it is."""
    for node in graph:
        graph.nodes[node].update(x=marks.get(node, -1) + 1, y=max(marks.values()))


# The last two guided no setting.
TASKS = {task.__name__: task for task in (levels, colour, routes, largest)}


def draw(label: Labelling, rng: np.random.Generator, size: int) -> nx.Graph:
    """From one node to a quarter of them are marked, evenly on a logarithmic scale."""
    graph = nx.connected_watts_strogatz_graph(size, 4, 0.2, seed=int(rng.integers(2**31)))
    graph = nx.relabel_nodes(graph, dict(enumerate(rng.permutation(size).tolist())))
    marked = rng.choice(size, int((size / 4 + 1) ** rng.random()), replace=False)
    label(graph, {int(node): int(rng.integers(COLOURS)) for node in marked})
    return graph


def measure(label: Labelling, seed: int, nodes: int) -> None:
    rng = np.random.default_rng(seed)
    small = [draw(label, rng, int(size)) for size in rng.integers(6, 21, TRAINING_GRAPHS)]
    large = [draw(label, rng, nodes) for _ in range(SCORED_GRAPHS)]
    with tempfile.TemporaryDirectory() as out:
        began = time.process_time()
        task = keras_lss.GraphTask(small)
        run = keras_lss.train("graphs", out, task=task, seed=seed, verbose=False)
        seconds = time.process_time() - began
        solutions = [run.model.solve(graph) for graph in large]
    exact = sum(
        solution.converged and solution.values == nx.get_node_attributes(graph, "y")
        for graph, solution in zip(large, solutions, strict=True)
    )
    score = f"{exact} of {len(large)} graphs of {nodes:,} nodes are exact"
    print(f"{label.__name__}, seed {seed}, {seconds:.0f} CPU s: {score}. {run.verdict}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--seeds", nargs="+", type=int, default=[10, 11, 12])
    parser.add_argument("--nodes", type=int, default=1_000)
    arguments = parser.parse_args()
    labellings = chosen(TASKS, arguments.tasks)
    start_as_a_command()
    for seed in arguments.seeds:
        for label in labellings:
            measure(label, seed, arguments.nodes)


if __name__ == "__main__":
    main()
