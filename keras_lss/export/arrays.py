"""The endpoints of models of sequences, grids, text and graphs."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from keras_lss.errors import InputError
from keras_lss.export.endpoint import (
    REQUEST_POSITIONS,
    Endpoint,
    Tensors,
    Trial,
    after,
    numbered,
    require,
    require_each,
)
from keras_lss.runtime.backend import Tensor
from keras_lss.tasks.base import ABSENT, Ints, padded
from keras_lss.tasks.graphs.graph import Graph, lay_out
from keras_lss.tasks.text import UNFILLED, SelfEnding


class ArrayEndpoint(Endpoint):
    """A request runs as one batch."""

    usual_size = 512 * 512

    def __init__(self, model: keras.Model, max_size: int, max_iterations: int | None) -> None:
        task, axes = model.task, len(model.task.position_axes)
        # The task's own cap is Python. The graph has the line through its least and its most.
        ends = (np.ones((1,) * (axes - 1) + (cells,), np.int32) for cells in (1, max_size))
        self._caps = list(map(task.max_iterations, ends))
        super().__init__(model, max_size, max_iterations or self._caps[1])
        drawn = self._samples()
        self.samples = [x for x in drawn if self._tape(x[0]) <= max_size]
        if not self.samples:
            raise InputError(f"the limit of {max_size:,} cells is under any example of this task")
        self.shape = drawn[0].shape[1:] if len({x.shape for x in drawn}) == 1 else None
        self.most_cells = max(max_size, REQUEST_POSITIONS)
        self.limits = {
            "max_cells": max_size,
            "max_request_cells": self.most_cells,
            "shape": self.shape,  # Of every example, if the task has only one.
        }
        self.is_told_lengths = task.answer_length(2**30) is None
        told = [tf.TensorSpec([None], tf.int32, "answer_length")] * self.is_told_lengths
        x = tf.TensorSpec([None] * (1 + axes), tf.int32, "x")
        self.add("serving_default", self.solve, x, *told)

    def solve(self, x: Tensor, answer_length: Tensor = None) -> Tensors:
        x = self._checked(x)
        if not self.task.is_aligned:
            x = self._on_tape(x, answer_length)
        reply = self.answer({"x": x}, self._cap(_count(x != ABSENT)))
        values, slots = (_flat(a) for a in (reply["values"], self.task.slots_in({"x": x})))
        if ends := isinstance(self.task, SelfEnding):
            past = tf.cumsum(tf.cast(values == self.task.end_symbol, tf.int32), axis=1) > 0
            slots, reply["converged"] = slots & ~past, reply["converged"] & past[:, -1]
        if ends or not self.task.is_aligned:
            reply["values"] = tf.ragged.boolean_mask(values, slots)
        return self.finished(reply)

    def finished(self, reply: Tensors) -> Tensors:
        """Answers of another length than their inputs are ragged until now."""
        if isinstance(reply["values"], tf.RaggedTensor):
            reply["values"] = reply["values"].to_tensor(ABSENT)
        return reply

    def trials(self) -> Iterator[Trial]:
        for x in self.samples:
            told = {"answer_length": np.ones(len(x), np.int32)} if self.is_told_lengths else {}
            found = list(self.model.solve_many(x, int(self._cap(self._tape(x[0]))), **told))
            values = padded([solution.values for solution in found])
            yield Trial("serving_default", {"x": x, **told}, found, {"values": values})

    def _samples(self) -> list[Ints]:
        """Pairs of inputs at a few sizes. Where the task can draw none, symbols are random."""
        task, trained, drawn = self.task, self.model.spec.task_table.size or 8, []
        sizes, rng = sorted({1, 5, trained, 2 * trained}), np.random.default_rng(0)
        for size in () if task.given_only else sizes:
            with suppress(InputError):
                drawn.append(np.stack([example.x for example in task.generate(size, 2)]))
        shapes = [(2, *range(size, size + len(task.position_axes))) for size in sizes]
        return drawn or [rng.integers(task.input_symbols, size=s, dtype=np.int32) for s in shapes]

    def _tape(self, x: Ints) -> int:
        cells = int((x != ABSENT).sum())
        return max(cells, self.task.answer_length(cells) or 0)

    def _cap(self, cells: Tensor) -> Tensor:
        least, most = self._caps
        rise = (most - least) * (tf.cast(cells, tf.int64) - 1) // max(self.max_size - 1, 1)
        return self.capped(least + rise)

    def _on_tape(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        cells = _count(x != ABSENT)
        if lengths is None:
            lengths = tf.maximum(self.task.answer_length(cells) + 0 * cells, 1)
        cause = "answer_length needs an entry for each example"
        lengths = after([require(tf.size(lengths) == tf.size(cells), cause)], lengths)
        shape = tf.maximum(tf.shape(x), tf.one_hot(1, x.shape.rank, tf.reduce_max(lengths), 0))
        if x.shape.rank == 2:
            is_first = tf.reduce_all(tf.sequence_mask(cells, tf.shape(x)[1]) == (x != ABSENT), 1)
        else:
            is_first = x[:, 0, 0] != ABSENT
        rules = {"answer_length must be at least 1": lengths > 0}
        rules["its padding must come last"] = is_first
        x = after([*self.check_shape(shape), require_each(rules, _labels(x))], x)
        x = tf.pad(x, tf.stack([0 * shape, shape - tf.shape(x)], 1), constant_values=ABSENT)
        return tf.reshape(self.task.on_tape(_flat(x), lengths[:, None], ops), tf.shape(x))

    def _checked(self, x: Tensor) -> Tensor:
        x = after(self.check_shape(tf.shape(x)), x)
        if only := self.shape:
            check = require(tf.shape(x)[1:] == only, f"each example must have the shape {[*only]}")
            x = tf.ensure_shape(after([check], x), (None, *only))
        last = self.task.input_symbols - 1
        rules = {
            f"x must be 0 to {last}, or -1 for padding": _count((x < ABSENT) | (x > last)) == 0,
            "it is all padding": _count(x != ABSENT) > 0,
        }
        return after([require_each(rules, _labels(x))], x)

    def check_shape(self, shape: Tensor) -> list[Tensor]:
        cells, total = (tf.reduce_prod(tf.cast(sides, tf.int64)) for sides in (shape[1:], shape))
        over = f" cells are over the limit of {self.most_cells} in one request"
        return [
            require(total > 0, "the request is empty"),
            require(cells <= self.max_size, cells, f" cells are over the limit of {self.max_size}"),
            require(total <= self.most_cells, total, f"{over}; send fewer examples at a time"),
        ]


class TextEndpoint(ArrayEndpoint):
    """Both of its signatures take and give `text`."""

    def __init__(self, model: keras.Model, max_size: int, max_iterations: int | None) -> None:
        super().__init__(model, max_size, max_iterations)
        for name in ("serving_default", "solve_text"):
            self.add(name, self.solve_text, tf.TensorSpec([None], tf.string, "text"))

    def solve_text(self, text: Tensor) -> Tensors:
        longest = tf.reduce_max(tf.strings.length(text, unit="UTF8_CHAR"))
        text = after(self.check_shape(tf.stack([tf.size(text), longest + 1])), text)
        known = tf.constant([*map(ord, self.task.input_alphabet), 2**31 - 1])  # It is sorted.
        points = tf.strings.unicode_decode(text, "UTF-8")
        symbols = tf.searchsorted(known, points.values)
        unknown = tf.gather(known, symbols) != points.values
        first = tf.argmax(tf.pad(tf.cast(unknown, tf.int32), [[0, 1]]))
        row = tf.pad(points.value_rowids(), [[0, 1]])[first]
        character = tf.strings.unicode_encode(tf.pad(points.values, [[0, 1]])[first][None], "UTF-8")
        place = "example ", row, ": character ", first - points.row_splits[row] + 1
        check = require(~unknown, *place, " is ", character, ", which the model has not seen")
        marks = tf.fill([tf.size(text), 1], len(self.task.input_alphabet))
        x = tf.concat([points.with_values(after([check], symbols)), marks], axis=1)
        return self.solve(x.to_tensor(ABSENT))

    def finished(self, reply: Tensors) -> Tensors:
        points = [*map(ord, UNFILLED + self.task.output_alphabet)]
        characters = tf.gather(points, reply.pop("values") + 1)
        return reply | {"text": tf.strings.unicode_encode(characters, "UTF-8")}

    def trials(self) -> Iterator[Trial]:
        alphabet = self.task.input_alphabet
        for x in self.samples:
            texts = ["".join(alphabet[n % len(alphabet)] for n in row[1:]) for row in x]
            found = list(self.model.solve_many(texts, int(self._cap(self._tape(x[0])))))
            answers = np.array([solution.as_dict()["text"].encode() for solution in found], object)
            yield Trial("solve_text", {"text": np.array(texts, object)}, found, {"text": answers})


class GraphEndpoint(Endpoint):
    """A request holds one graph, whose nodes count from 0."""

    usual_size = 2**14

    def __init__(self, model: keras.Model, max_size: int, max_iterations: int | None) -> None:
        super().__init__(model, max_size, max_iterations or model.task.max_iterations(max_size))
        self.most_edges = max(8 * max_size, REQUEST_POSITIONS // 2)
        self.limits = {"max_nodes": max_size, "max_edges": self.most_edges}
        self.shapes = {"x": [None], "edges": [None, 2]}
        self.shapes |= {"edge_x": [None]} if self.task.edge_symbols > 1 else {}
        inputs = (tf.TensorSpec(shape, tf.int32, name) for name, shape in self.shapes.items())
        self.add("serving_default", self.solve, *inputs)

    def solve(self, x: Tensor, edges: Tensor, edge_x: Tensor = None) -> Tensors:
        given = x, edges, 0 * edges[:, 0] if edge_x is None else edge_x
        arrays = [tf.cast(array, tf.int64) for array in given]
        x, edges, edge_x = after(self._checks(*arrays), arrays)
        layout = lay_out(x, edges, edge_x, self.task.directed, ops)
        inputs = {key: getattr(layout, key)[None] for key in self.task.input_fields}

        def read_off(values: Tensor) -> tuple[Tensor, Tensor]:
            answers, good = self.task.read_off(layout, x, values[0], ops)
            return answers[None], good

        reply = self.answer(inputs, self.task.max_iterations(tf.size(x))[None], read_off)
        return {key: tensor[0] for key, tensor in reply.items()}

    def _checks(self, x: Tensor, edges: Tensor, edge_x: Tensor) -> list[Tensor]:
        task, nodes, count = self.task, tf.size(x, tf.int64), tf.shape(edges)[0]
        tails, heads = tf.unstack(edges if task.directed else tf.sort(edges), 2, axis=1)
        rules = {
            f"a graph has 1 to {self.max_size} nodes": (nodes > 0) & (nodes <= self.max_size),
            f"a graph has at most {self.most_edges} edges": count <= self.most_edges,
            f"x must be 0 to {task.node_symbols - 1}": (x >= 0) & (x < task.node_symbols),
            "edges must hold numbers of nodes, from 0": (edges >= 0) & (edges < nodes),
            "an edge is repeated": tf.size(tf.unique(tails * nodes + heads).y) == count,
            "edge_x needs an entry for each edge": tf.size(edge_x) == count,
            "edge_x is out of range": (edge_x >= 0) & (edge_x < task.edge_symbols),
            "this model takes no loops": (tails != heads) | task.keeps_loops,
            "x must mark one source": (tf.reduce_sum(x) == 1) | ("source" not in task.flags),
        }
        return [require(holds, cause) for cause, holds in rules.items()]

    def trials(self) -> Iterator[Trial]:
        rng = np.random.default_rng(0)
        for size in (min(size, self.max_size) for size in (1, 5, 20)):
            edges = np.argwhere(np.triu(rng.random((size, size)) < 3 / size, 1))
            x = (np.arange(size) == 0) * (self.task.node_symbols - 1)
            edge_x = rng.integers(self.task.edge_symbols, size=len(edges))
            graph = Graph(range(size), edges, self.task.directed, x, edge_x)
            found: Any = self.model.solve(graph, min(self.task.cap_of(graph), self.max_iterations))
            request = {key: getattr(graph, key).astype(np.int32) for key in self.shapes}
            yield Trial("serving_default", request, [found], {"values": found.numbers})


def _count(flags: Tensor) -> Tensor:
    return tf.math.count_nonzero(flags, axis=range(1, flags.shape.rank), dtype=tf.int32)


def _flat(x: Tensor) -> Tensor:
    return tf.reshape(x, (tf.shape(x)[0], -1))


def _labels(x: Tensor) -> Tensor:
    return numbered("example", tf.shape(x)[0])
