"""The signature of a model of graphs. A request holds one graph, whose nodes count from 0."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from keras_lss import loop
from keras_lss.runtime.backend import Tensor
from keras_lss.serving.endpoints import REQUEST_POSITIONS, Endpoints, require
from keras_lss.tasks.base import Solution
from keras_lss.tasks.graphs.graph import Graph, lay_out


class GraphEndpoints(Endpoints):
    usual_size = 2**14

    def __init__(self, model: Any, max_nodes: int, max_iterations: int | None) -> None:
        self.model, self.task = model, model.task
        self.limits = {
            "max_nodes": max_nodes,
            "max_edges": max(8 * max_nodes, REQUEST_POSITIONS // 2),
            "max_iterations": max_iterations or self.task.max_iterations(max_nodes),
        }
        self.shapes = {"x": [None], "edges": [None, 2]}
        self.shapes |= {"edge_x": [None]} if self.task.edge_symbols > 1 else {}
        inputs = [tf.TensorSpec(shape, tf.int32, name) for name, shape in self.shapes.items()]
        self.signatures = {"serving_default": (self.solve, inputs)}

    def solve(self, x: Tensor, edges: Tensor, edge_x: Tensor = None) -> dict[str, Tensor]:
        given = x, edges, 0 * edges[:, 0] if edge_x is None else edge_x
        x, edges, edge_x = (tf.cast(array, tf.int64) for array in given)
        with tf.control_dependencies(self._checks(x, edges, edge_x)):
            x, edges, edge_x = map(tf.identity, (x, edges, edge_x))
        layout = lay_out(x, edges, edge_x, self.task.directed, ops)
        inputs = {key: getattr(layout, key)[None] for key in self.task.input_fields}
        cap = tf.minimum(self.task.max_iterations(tf.size(x)), self.limits["max_iterations"])
        _, values, iterations, stopped = loop.solve(self.model, inputs, cap[None])
        answers, good = self.task.read_off(layout, x, values[0], ops)
        return {"values": answers, "iterations": iterations[0], "converged": stopped[0] & good}

    def _checks(self, x: Tensor, edges: Tensor, edge_x: Tensor) -> list[Tensor]:
        task, nodes, count = self.task, tf.size(x, tf.int64), tf.shape(edges)[0]
        tails, heads = tf.unstack(edges if task.directed else tf.sort(edges), 2, axis=1)
        most_nodes, most_edges = self.limits["max_nodes"], self.limits["max_edges"]
        rules = {
            f"a graph has 1 to {most_nodes} nodes": (nodes > 0) & (nodes <= most_nodes),
            f"a graph has at most {most_edges} edges": count <= most_edges,
            f"x must be 0 to {task.node_symbols - 1}": (x >= 0) & (x < task.node_symbols),
            "edges must hold numbers of nodes, from 0": (edges >= 0) & (edges < nodes),
            "an edge is repeated": tf.size(tf.unique(tails * nodes + heads).y) == count,
            "edge_x needs an entry for each edge": tf.size(edge_x) == count,
            "edge_x is out of range": (edge_x >= 0) & (edge_x < task.edge_symbols),
            "this model takes no loops": (tails != heads) | task.keeps_loops,
            "x must mark one source": (tf.reduce_sum(x) == 1) | ("source" not in task.flags),
        }
        return [require(tf.reduce_all(holds), cause) for cause, holds in rules.items()]

    def trials(self, signatures: Any) -> Iterator[tuple[dict[str, Any], Any, Solution]]:
        rng = np.random.default_rng(0)
        for size in (min(size, self.limits["max_nodes"]) for size in (1, 5, 20)):
            edges = np.argwhere(np.triu(rng.random((size, size)) < 3 / size, 1))
            x = (np.arange(size) == 0) * (self.task.node_symbols - 1)
            edge_x = rng.integers(self.task.edge_symbols, size=len(edges))
            graph = Graph(range(size), edges, self.task.directed, x, edge_x)
            request = {key: getattr(graph, key).astype(np.int32) for key in self.shapes}
            reply = {key: t.numpy() for key, t in signatures["serving_default"](**request).items()}
            cap = min(self.task.cap_of(graph), self.limits["max_iterations"])
            solution = self.model.solve(graph, cap)
            yield reply, solution.numbers, solution
