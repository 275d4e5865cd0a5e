"""Export a model to a SavedModel, whichever backend trained it.

An endpoint puts a task's checks, and its reading of a request, in front of the solving loop. The
checks pass nothing that they learn to the network.
"""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import ClassVar, TypeVar
from unittest.mock import patch

import keras
import numpy as np
import tensorflow as tf
from keras import ops

import keras_lss
from keras_lss import loop
from keras_lss.checks import leaking_padding
from keras_lss.errors import InputError, RunError
from keras_lss.layers.basics import QUERY_CHUNK
from keras_lss.runtime.backend import JAX, Tensor, custom_objects
from keras_lss.runtime.files import new_folder, write_json
from keras_lss.runtime.machine import MAX_ITERATIONS, local_pool
from keras_lss.spec import ModelSpec
from keras_lss.tasks.base import ABSENT, Batch, Ints, Solution, padded
from keras_lss.tasks.circuits.circuit import MAX_OPERANDS, OPERATORS, stack, to_text
from keras_lss.tasks.circuits.inputs import model_inputs
from keras_lss.tasks.circuits.parser import COMMENT, LINE_END, SEPARATOR, max_characters
from keras_lss.tasks.circuits.task import default_cap
from keras_lss.tasks.given import UNFILLED, OpenEnded, Text
from keras_lss.tasks.graphs.graph import Graph, lay_out
from keras_lss.tasks.graphs.task import TaskOnGraphs
from keras_lss.tasks.task import Task

FORMAT = 1
REQUEST_POSITIONS = 64 * 4_096  # Nodes, or cells.
_FEWER = " in one request; send fewer {} at a time"

Tensors = dict[str, Tensor]
# A signature's name, a request, the solutions that `solve` finds, and their `values` or `text`.
Trial = tuple[str, Batch, list[Solution], Batch]
T = TypeVar("T")

# The shape of each array of one circuit.
_FIELDS: dict[str, list[int | None]] = {
    "literals": [None],
    "operands": [None, MAX_OPERANDS],
    "operators": [None, MAX_OPERANDS - 1],
}
_REQUEST_BYTES = 64 * REQUEST_POSITIONS  # A generated equation takes under 50 bytes.
_SAMPLE_SIZES = (1, 12, 32, QUERY_CHUNK + 8)

_SPACE = r"[\p{Z}\t\v\f\x{feff}\x{200b}]+"
_NAME = r"[\p{L}\p{Nl}_][\p{L}\p{Nl}\p{Mn}\p{Mc}\p{Nd}\p{Pc}]*"
_INTEGER = "[-+]?[0-9]{1,18}"
_CLEAN_UP = (
    (LINE_END, "\n"),
    (COMMENT, ""),
    (SEPARATOR, "\n"),
    (_SPACE, " "),
    (" ?\n[ \n]*", "\n"),
)


def export(
    model: keras.Model, out: Path, max_size: int | None = None, max_iterations: int | None = None
) -> tuple[int, int, int]:
    """Write the export, hold it against `solve`, and only then put it in place.

    Args:
        model: A `LatentSolver`.
        out: A folder that is missing or empty.
        max_size: The nodes or cells of the largest example that it takes.
        max_iterations: After how many it stops any example. By default, as `solve` does.

    Returns:
        The limits on size and on iterations, and how many requests were compared.
    """
    if JAX:  # What JAX exports is bound to one platform. So a TensorFlow process loads the model.
        with patch.dict(os.environ, KERAS_BACKEND="tensorflow", TF_CPP_MIN_LOG_LEVEL="3"):
            pool = local_pool(1)
        with pool, tempfile.TemporaryDirectory() as scratch:
            model.save(saved := Path(scratch, "model.keras"))
            parts = custom_objects(model), model.spec.imports if model.spec else []
            order = saved, *parts, Path(out).absolute(), max_size, max_iterations
            return pool.submit(_load_and_export, *order).result()
    if model.task:
        kinds = {Text: TextEndpoint, Task: ArrayEndpoint, TaskOnGraphs: GraphEndpoint}
        kind = next((kinds[k] for k in kinds if isinstance(model.task, k)), CircuitEndpoint)
        max_size = max_size or min(kind.usual_size, model.spec.architecture.most_positions)
        endpoint: Endpoint = kind(model, max_size, max_iterations)
    else:
        endpoint = PlainEndpoint(model)
    archive = keras.export.ExportArchive()
    archive.track(model)
    for name, (function, inputs) in endpoint.signatures.items():
        archive.add_endpoint(name, function, inputs)
    with new_folder(Path(out)) as folder:
        try:
            archive.write_out(str(folder), verbose=False)
        except tf.errors.OpError as error:  # How TensorFlow reports a full disk.
            raise OSError(error.message.partition("\n")[0]) from None
        (folder / "assets.extra").mkdir()
        about = {"format": FORMAT, "max_iterations": endpoint.max_iterations, **endpoint.limits}
        about["model"] = model.spec and model.spec.config()
        write_json(folder / "assets.extra" / "keras_lss.json", about)
        saved = tf.saved_model.load(str(folder))
        return endpoint.max_size, endpoint.max_iterations, compare(endpoint, saved.signatures)


def _load_and_export(
    saved: Path, classes: dict[str, type], imports: list[str], out: Path, *limits: int | None
) -> tuple[int, int, int]:
    with keras.saving.custom_object_scope(classes):
        return export(keras_lss.load(saved, allow_import=imports), out, *limits)


def compare(endpoint: "Endpoint", signatures: Mapping[str, Callable[..., Tensors]]) -> int:
    """Hold the saved signatures against `solve`. Returns the number of requests."""
    trials = list(endpoint.trials())
    for name, request, solutions, answers in trials:
        reply = signatures[name](**{key: tf.constant(array) for key, array in request.items()})
        # A task's own check, which is Python, may know of more that is wrong than the graph does.
        labelled = np.array([bool(each.problem) for each in solutions])
        expected = {**answers, "iterations": [each.iterations for each in solutions]}
        agree = all(np.array_equal(np.atleast_1d(reply[key]), expected[key]) for key in expected)
        converged = reply["converged"].numpy() == np.array([each.converged for each in solutions])
        if not (agree and all(converged | labelled)):
            raise RunError("the export and `solve` disagree on an answer, so nothing was written")
    return len(trials)


class Endpoint:
    """A task's subclass sets `limits`, calls `add` for each signature, and writes `trials`."""

    usual_size: ClassVar[int]  # The default of `max_size`.
    limits: Mapping[str, object]  # What it refuses, as the export's JSON states it.

    def __init__(self, model: keras.Model, max_size: int, max_iterations: int) -> None:
        self.model, self.task = model, model.task
        self.max_size, self.max_iterations = max_size, min(max_iterations, MAX_ITERATIONS)
        self.signatures: dict[str, tuple[Callable[..., Tensors], list[tf.TensorSpec]]] = {}

    def add(self, name: str, solve: Callable[..., Tensors], *inputs: tf.TensorSpec) -> None:
        def signature(*request: Tensor) -> Tensors:
            return solve(*map(_in_shape, request, inputs))

        self.signatures[name] = signature, list(inputs)

    def capped(self, iterations: Tensor) -> Tensor:
        return tf.cast(tf.minimum(iterations, self.max_iterations), tf.int32)

    def trials(self) -> Iterator[Trial]:
        raise NotImplementedError


class PlainEndpoint(Endpoint):
    """Of a model without a task. It takes arrays like those that the model was built on."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__(model, REQUEST_POSITIONS, model.max_iterations or MAX_ITERATIONS)
        self.limits = {"max_request_cells": REQUEST_POSITIONS}
        self.is_dict = isinstance(model.sample, Mapping)
        self.arrays = dict(model.sample) if self.is_dict else {"x": model.sample}
        if not all(isinstance(array, np.ndarray) for array in self.arrays.values()):
            raise InputError("an export needs x to be one array, or a dict of arrays")
        self.rank, self.leaks = len(model.encode(model.sample).present.shape), False
        if not self.is_dict and (x := model.sample).dtype.kind == "i":
            sides = [(1, 2) if 0 < axis < self.rank else (0, 0) for axis in range(x.ndim)]
            wider = np.pad(x, sides, constant_values=ABSENT)
            self.leaks = leaking_padding(model, wider) is not None
        inputs = []
        for name, array in self.arrays.items():
            shape = [None if axis < self.rank else side for axis, side in enumerate(array.shape)]
            inputs.append(tf.TensorSpec(shape, array.dtype, name))
        self.add("serving_default", self.solve, *inputs)

    def solve(self, *request: Tensor) -> Tensors:
        x, most, count = request[0], self.max_size, self.model.input_symbols
        cells = tf.reduce_prod(tf.shape(x, tf.int64)[: self.rank])
        rules = {f"x must have from 1 to {most} cells": (cells > 0) & (cells <= most)}
        if len(request) == 1 and x.dtype.is_integer and count:
            rules[f"x must be from 0 to {count - 1}, or -1 for padding"] = (x >= -1) & (x < count)
        if self.leaks:
            rules["this model's block cannot ignore padding"] = x != ABSENT
        request = after([require(holds, cause) for cause, holds in rules.items()], request)
        arrays = dict(zip(self.arrays, request, strict=True))
        return loop.solve(self.model, arrays if self.is_dict else arrays["x"])

    def trials(self) -> Iterator[Trial]:
        solution = self.model.solve(keras.tree.map_structure(lambda a: a[0], self.model.sample))
        yield "serving_default", self.arrays, [solution], {"values": solution.values[None]}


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

    def solve(self, x: Tensor, answer_length: Tensor = None, padding: int = ABSENT) -> Tensors:
        x = self._checked(x)
        if not self.task.is_aligned:
            x = self._on_tape(x, answer_length)
        reply = loop.solve(self.model, {"x": x}, self._cap(_count(x != ABSENT)))
        values, slots = (_flat(a) for a in (reply["values"], self.task.slots_in({"x": x})))
        if ends := isinstance(self.task, OpenEnded):
            past = tf.cumsum(tf.cast(values == self.task.end_symbol, tf.int32), axis=1) > 0
            slots, reply["converged"] = slots & ~past, reply["converged"] & past[:, -1]
        if ends or not self.task.is_aligned:
            reply["values"] = tf.ragged.boolean_mask(values, slots).to_tensor(padding)
        return reply

    def trials(self) -> Iterator[Trial]:
        for x in self.samples:
            told = {"answer_length": np.ones(len(x), np.int32)} if self.is_told_lengths else {}
            found = list(self.model.solve_many(x, int(self._cap(self._tape(x[0]))), **told))
            values = padded([solution.values for solution in found])
            yield "serving_default", {"x": x, **told}, found, {"values": values}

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
        x = after(self.check_shape(shape), _each_example(rules, x))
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
        return _each_example(rules, x)

    def check_shape(self, shape: Tensor) -> list[Tensor]:
        cells, total = (tf.reduce_prod(tf.cast(sides, tf.int64)) for sides in (shape[1:], shape))
        return [
            require(total > 0, "the request is empty"),
            require_at_most(cells, self.max_size, "cells"),
            require_at_most(total, self.most_cells, "cells", advice=_FEWER.format("examples")),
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
        # Code points, in order: that of padding, the alphabet's, and that of the mark for the end.
        known = tf.constant([ABSENT, *map(ord, self.task.input_alphabet), 2**31 - 1])
        marks = tf.fill([tf.size(text), 1], known[-1])
        points = tf.concat([tf.strings.unicode_decode(text, "UTF-8"), marks], 1).to_tensor(ABSENT)
        ranks = tf.reshape(tf.searchsorted(known, tf.reshape(points, [-1])), tf.shape(points))
        unknown = tf.gather(known, ranks) != points
        first = tf.concat([tf.where(unknown), [[0, 0]]], 0)[0]
        character = tf.strings.unicode_encode(tf.gather_nd(points, first)[None], "UTF-8")
        place = "example ", first[0], ": character ", first[1] + 1
        check = require(~unknown, *place, " is ", character, ", which the model has not seen")
        reply = self.solve(after([check], ranks - 1), padding=-2)  # −1 is a cell left empty.
        written = tf.gather(["", UNFILLED, *self.task.output_alphabet], reply.pop("values") + 2)
        return reply | {"text": tf.strings.reduce_join(written, axis=1)}

    def trials(self) -> Iterator[Trial]:
        alphabet = self.task.input_alphabet
        for x in self.samples:
            texts = ["".join(alphabet[n % len(alphabet)] for n in row[1:]) for row in x]
            found = list(self.model.solve_many(texts, int(self._cap(self._tape(x[0])))))
            answers = np.array([solution.text.encode() for solution in found], object)
            yield "solve_text", {"text": np.array(texts, object)}, found, {"text": answers}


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
        caps = self.capped(self.task.max_iterations(tf.size(x))[None])
        end = loop.to_the_end(self.model, self.model.encode(inputs), caps)
        values, good = self.task.read_off(layout, x, end.values[0], ops)
        converged = end.stopped[0] & good
        return {"values": values, "iterations": end.iterations[0], "converged": converged}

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
            found = self.model.solve(graph, min(self.task.cap_of(graph), self.max_iterations))
            request = {key: getattr(graph, key).astype(np.int32) for key in self.shapes}
            yield "serving_default", request, [found], {"values": found.numbers}


class CircuitEndpoint(Endpoint):
    """One signature takes arrays, and one takes text.

    The request's size is checked first, and then every circuit. Each runs alone, without its
    padding, so memory does not grow with the batch and no circuit waits for a deeper one.
    """

    usual_size = 4_096
    limits: dict[str, int]

    def __init__(self, model: keras.Model, max_size: int, max_iterations: int | None) -> None:
        super().__init__(model, max_size, max_iterations or default_cap(max_size))
        self.limits = {  # A request always has room for one circuit of the largest size.
            "max_nodes": max_size,
            "max_circuit_bytes": max_characters(max_size),
            "max_request_nodes": max(REQUEST_POSITIONS, max_size),
            "max_request_bytes": max(_REQUEST_BYTES, max_characters(max_size)),
        }
        arrays = {f: tf.TensorSpec([None, *shape], tf.int32, f) for f, shape in _FIELDS.items()}
        self.add("serving_default", self.solve_arrays, *arrays.values())
        self.add("solve_text", self.solve_text, tf.TensorSpec([None], tf.string, "circuit"))
        # One trace serves both signatures, so the graph holds the network once.
        labels = tf.TensorSpec([None, None], tf.string)
        self._solve_batch = tf.function(self._check_and_solve, [arrays, labels], autograph=False)

    def solve_arrays(self, literals: Tensor, operands: Tensor, operators: Tensor) -> Tensors:
        shape = tf.shape(literals, tf.int64)
        agree = [tf.shape(array, tf.int64)[:2] == shape for array in (operands, operators)]
        checks = [
            require(agree, "literals, operands and operators differ in shape"),
            require_at_most(shape[1], self.max_size, "nodes"),
        ]
        count, nodes = self._within_a_request(*after(checks, tf.unstack(shape)))
        labels = tf.tile(numbered("node", nodes)[None], [count, 1])
        batch = {"literals": literals, "operands": operands, "operators": operators}
        return self._solve_batch(batch, labels)

    def solve_text(self, circuit: Tensor) -> Tensors:
        texts = self.one_equation_a_line(circuit)

        def parse(number: Tensor) -> Tensors:
            return parse_text(texts[number], number, self.model.spec)

        ragged = {name: tf.RaggedTensorSpec(shape, tf.int32, 0) for name, shape in _FIELDS.items()}
        ragged["names"] = tf.RaggedTensorSpec([None], tf.string, 0)
        parsed = tf.map_fn(parse, tf.range(tf.size(texts)), fn_output_signature=ragged)
        names = parsed.pop("names").to_tensor("")
        batch = {field: array.to_tensor(ABSENT) for field, array in parsed.items()}
        return {"names": names, **self._solve_batch(batch, names)}

    def one_equation_a_line(self, texts: Tensor) -> Tensor:
        """The circuits without comments or blank lines. It refuses a request over the limits."""
        lengths, most = tf.strings.length(texts), self.limits["max_request_bytes"]
        longest = _largest(lengths, self.limits["max_circuit_bytes"], "bytes")
        total = after([longest], tf.reduce_sum(tf.cast(lengths, tf.int64)))
        whole = require_at_most(total, most, "bytes", advice=_FEWER.format("circuits"))
        texts = after(self._within_a_request(after([whole], tf.size(texts)), 1), texts)
        for pattern, replacement in _CLEAN_UP:
            texts = tf.strings.regex_replace(texts, pattern, replacement)
        texts = tf.strings.strip(texts)
        # Counted without splitting, which takes many times the memory of the text.
        joined = tf.strings.regex_replace(texts, "\n", "")
        nodes = tf.strings.length(texts) - tf.strings.length(joined) + 1
        largest = _largest(nodes, self.max_size, "nodes")
        return after(self._within_a_request(tf.size(texts), largest), texts)

    def _within_a_request(self, count: Tensor, nodes: Tensor) -> list[Tensor]:
        """Both numbers, once it is known that a reply of that shape is not too large."""
        shape = [tf.cast(n, tf.int64) for n in (count, nodes)]
        most = self.limits["max_request_nodes"]
        count, nodes = shape[0], tf.maximum(shape[1], 1)
        over = f" nodes are over the limit of {most}" + _FEWER.format("circuits")
        return after([require(count <= most // nodes, count, " circuits x ", nodes, over)], shape)

    def _check_and_solve(self, batch: Tensors, labels: Tensor) -> Tensors:
        def check(number: Tensor) -> Tensor:
            circuit = {field: array[number] for field, array in batch.items()}
            return check_circuit(circuit, labels[number], number, self.model.spec)

        def solve(number: Tensor) -> Tensors:
            circuit = {key: array[number, : sizes[number]][None] for key, array in batch.items()}
            inputs = model_inputs(circuit, ops)
            nodes = tf.math.count_nonzero(inputs["names"] != ABSENT, dtype=tf.int32)
            reply = loop.solve(self.model, inputs, self.capped(default_cap(nodes)))
            return {key: rows[0] for key, rows in reply.items()}

        numbers = tf.range(tf.shape(labels)[0])
        sizes = tf.map_fn(check, numbers, parallel_iterations=1)
        ragged = tf.RaggedTensorSpec([None], tf.int32, 0)
        types = {"values": ragged, "iterations": tf.int32, "converged": tf.bool}
        reply = tf.map_fn(solve, numbers, fn_output_signature=types, parallel_iterations=2)
        return reply | {"values": reply["values"].to_tensor(ABSENT, shape=tf.shape(labels))}

    def trials(self) -> Iterator[Trial]:
        circuits = [  # Under names that cannot be one of the task's operator words.
            replace(circuit, names=tuple(f"_{name}" for name in circuit.names))
            for size in sorted({min(size, self.max_size) for size in _SAMPLE_SIZES})
            for circuit in self.task.generate(size, 2)
        ]
        found = [self.model.solve(c, int(self.capped(default_cap(len(c))))) for c in circuits]
        values = [[ABSENT if v is None else v for v in s.values.values()] for s in found]
        answers, texts = {"values": padded([*map(np.array, values)])}, [*map(to_text, circuits)]
        yield "serving_default", stack(circuits), found, answers
        yield "solve_text", {"circuit": np.array(texts, object)}, found, answers


def _largest(amounts: Tensor, most: int, unit: str) -> Tensor:
    """The largest of an amount for each circuit, which must be at most `most`."""
    amounts = tf.pad(amounts, [[0, 1]])  # An empty request has a largest too.
    number, largest = tf.argmax(amounts), tf.reduce_max(amounts)
    return after([require_at_most(largest, most, unit, "circuit ", number, ": ")], largest)


def parse_text(text: Tensor, number: Tensor, spec: ModelSpec) -> Tensors:
    """The `names` and arrays of a circuit in the authors' form, with an equation on each line.

    TensorFlow's own ops parse it, so that a server needs no Python.
    """
    signature, place = spec.task_table.signature, ("circuit ", number, ": ")
    text = tf.strings.regex_replace(tf.strings.regex_replace(text, "−", "-"), " ?= ?", " = ")
    lines = tf.strings.strip(tf.strings.split(text, "\n"))
    equations = tf.boolean_mask(lines, lines != "")
    operator_words = signature.words or OPERATORS
    any_word = f"(?i:{'|'.join(operator_words)})"
    expression = f"{_NAME}( {any_word} {_NAME}){{0,{signature.max_operands - 1}}}"
    well_formed = tf.strings.regex_full_match(equations, f"({_INTEGER}|{expression}) = {_NAME}")
    count = "one to three" if signature.max_operands == MAX_OPERANDS else "one or two"
    grammar = (
        f"expected an integer of at most 18 digits, or {count} names joined by "
        f"{' or '.join(spec.task_table.operators)}, then = and a name"
    )
    equations = after([require_each({grammar: well_formed}, equations, *place)], equations)
    names = tf.strings.regex_replace(equations, ".* = ", "")
    left = tf.strings.regex_replace(equations, " = .*", "")
    words = tf.strings.split(left, " ").to_tensor("", shape=[None, 2 * MAX_OPERANDS - 1])

    leaf = tf.strings.regex_full_match(left, _INTEGER)
    digits = tf.where(leaf, left, "0")
    integers = tf.strings.to_number(digits, tf.int64)
    between = words[:, 1::2]
    operators = tf.fill(tf.shape(between), ABSENT)
    for code, word in enumerate(operator_words):
        operators = tf.where(tf.strings.regex_full_match(between, f"(?i:{word})"), code, operators)

    # `unique` numbers strings as they first appear, so a defined name gets its equation's index.
    nodes = tf.size(names)
    operand_names = tf.where(leaf[:, None], "", words[:, ::2])
    _, indices = tf.unique(tf.concat([names, tf.reshape(operand_names, [-1])], 0))
    found = tf.reshape(indices[nodes:], [-1, MAX_OPERANDS])
    operands = tf.where(operand_names == "", ABSENT, found)

    rules = {
        "an operator word cannot be a name": ~tf.strings.regex_full_match(names, any_word),
        "the name is defined twice": indices[:nodes] == tf.range(nodes),
        "an operand is not defined": tf.reduce_all(operands < nodes, axis=1),
    }
    if signature.words:  # A table's symbols are no residues, so nothing reduces to one.
        cause = f"not a symbol of this task, which has 0 to {signature.modulus - 1}"
        unsigned = tf.strings.regex_full_match(digits, "[0-9]+")
        rules[cause] = unsigned & (integers < signature.modulus)
    literals = tf.where(leaf, tf.cast(integers % signature.modulus, tf.int32), ABSENT)
    parsed = {"names": names, "literals": literals, "operands": operands, "operators": operators}
    return after([require_each(rules, equations, *place)], parsed)


def check_circuit(circuit: Tensors, labels: Tensor, number: Tensor, spec: ModelSpec) -> Tensor:
    """Check one circuit's arrays. Returns its size, less the padding at its end."""
    literals, operands, operators = (circuit[f] for f in _FIELDS)
    nodes = tf.size(literals)
    leaf, used = literals != ABSENT, operands != ABSENT
    present = leaf | used[:, 0]
    safe_operands = tf.clip_by_value(operands, 0, nodes)  # Row `nodes` is an extra False.

    def every_operand(flags: Tensor) -> Tensor:
        return tf.reduce_all(~used | tf.gather(tf.pad(flags, [[0, 1]]), safe_operands), axis=1)

    # Peel off the nodes whose operands are known; what is left lies on or after a cycle.
    _, grounded = tf.while_loop(
        lambda old, new: tf.reduce_any(old != new),
        lambda _, new: (new, tf.reshape(every_operand(new), tf.shape(new))),
        (tf.zeros_like(leaf), leaf),
    )
    table = spec.task_table
    allowed = [ABSENT, *map((table.signature.words or OPERATORS).index, table.operators)]
    in_range = (literals >= ABSENT) & (literals < table.modulus)
    packed = (used[:, :-1] | ~used[:, 1:]) & (used[:, 1:] == (operators != ABSENT))
    known = tf.reduce_any(operators[..., None] == allowed, axis=2)
    each = partial(tf.reduce_all, axis=1)
    rules = {
        f"a literal must be -1 or 0 to {table.modulus - 1}": in_range,
        "a leaf can have no operand": ~(leaf & used[:, 0]),
        "operands must fill the first slots, with one operator between each two": each(packed),
        "an operand is not the index of a node": each(operands >= ABSENT) & every_operand(present),
        f"the model knows the operators {', '.join(table.operators)} only": each(known),
        "depends on a cycle": grounded | ~present,
    }
    if table.max_operands < MAX_OPERANDS:
        rules[f"the model takes at most {table.max_operands} operands"] = ~used[:, -1]
    if spec.architecture.causal_tokens:
        earlier = operands < tf.range(nodes)[:, None]
        rules["an operand comes later, and the model is causal"] = each(earlier)
    not_empty = require(tf.reduce_any(present), "circuit ", number, " is empty")
    checks = not_empty, require_each(rules, labels, "circuit ", number, ": ")
    return after(checks, tf.reduce_max(tf.where(present, tf.range(nodes) + 1, 0)))


def _in_shape(given: Tensor, spec: tf.TensorSpec) -> Tensor:
    """TensorFlow does not hold a request to its signature's shapes, and so we do.

    One string counts as a batch of one, and an empty list as no rows.
    """
    # The graph is optimised on trust in the signature's shapes. A copy has none to trust.
    given = tf.io.parse_tensor(tf.io.serialize_tensor(given), spec.dtype)
    shape, wanted = tf.shape(given, tf.int64), tf.constant([n or 0 for n in spec.shape], tf.int64)
    is_text = (spec.dtype == tf.string) & (tf.size(shape) == 0)
    is_empty = (tf.size(shape) == 1) & (tf.size(given, tf.int64) == 0)
    shape = tf.cond(is_text | is_empty, lambda: wanted + tf.cast(is_text, tf.int64), lambda: shape)
    sides = tf.concat([shape, wanted], 0)[: spec.shape.rank]
    fits = (tf.size(shape) == spec.shape.rank) & tf.reduce_all((sides == wanted) | (wanted == 0))
    words = ", ".join(str(side or "any") for side in spec.shape)
    sides = after([require(fits, f"{spec.name} must have the shape [{words}]")], sides)
    return tf.ensure_shape(tf.reshape(given, sides), spec.shape)


def after(checks: Iterable[Tensor], tensors: T) -> T:
    """`tensors`, of which nothing can be made until the checks have passed."""
    with tf.control_dependencies(list(checks)):
        return tf.nest.map_structure(tf.identity, tensors)


def require(condition: Tensor, *parts: Tensor) -> Tensor:
    """An op that fails the request, with `parts` as its message, unless `condition` holds."""
    words = [tf.convert_to_tensor(part) for part in parts]
    message = tf.strings.join([w if w.dtype == tf.string else tf.as_string(w) for w in words])
    return tf.Assert(tf.reduce_all(condition), [tf.strings.join(["bad request: ", message])])


def require_at_most(n: Tensor, most: int, unit: str, *place: Tensor, advice: str = "") -> Tensor:
    return require(n <= most, *place, n, f" {unit} are over the limit of {most}{advice}")


def require_each(rules: Tensors, labels: Tensor, *place: Tensor) -> Tensor:
    """`rules` maps a cause to a flag for each of `labels`. The first that fails is named."""
    broken = tf.concat([tf.where(~tf.stack(list(rules.values()))), [[0, 0]]], 0)
    cause = tf.gather(list(rules), broken[0, 0])
    label = tf.gather(tf.concat([labels, [""]], 0), broken[0, 1])
    # Cut to length, and mend any broken UTF-8, which a server could not send back.
    label = tf.strings.unicode_transcode(tf.strings.substr(label, 0, 80), "UTF-8", "UTF-8")
    return require(tf.shape(broken)[0] == 1, *place, label, ": ", cause)


def numbered(noun: str, count: Tensor) -> Tensor:
    """Labels for `require_each`."""
    return tf.strings.join([f"{noun} ", tf.as_string(tf.range(count))])


def _count(flags: Tensor) -> Tensor:
    return tf.math.count_nonzero(flags, axis=range(1, flags.shape.rank), dtype=tf.int32)


def _flat(x: Tensor) -> Tensor:
    return tf.reshape(x, (tf.shape(x)[0], -1))


def _each_example(rules: Tensors, x: Tensor) -> Tensor:
    """`x`, once each of its examples has passed the `rules`."""
    return after([require_each(rules, numbered("example", tf.shape(x)[0]))], x)
