"""The signature of a model of sequences or grids. A request is checked, and runs as a batch."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from keras_lss.errors import InputError
from keras_lss.runtime.backend import Tensor
from keras_lss.serving.endpoints import REQUEST_POSITIONS, Endpoints, require, require_each
from keras_lss.tasks.base import ABSENT, Ints, Solution
from keras_lss.tasks.task import Example, Task


class ArrayEndpoints(Endpoints):
    usual_size = 512 * 512

    def __init__(self, model: Any, max_cells: int, max_iterations: int | None) -> None:
        self.model, self.task, axes = model, model.task, len(model.spec.axes)
        drawn = _samples(model.spec)
        shape = drawn[0].shape[1:] if len({x.shape for x in drawn}) == 1 else None
        self.samples = [x for x in drawn if self._tape(x[0].size) <= max_cells]
        if not self.samples:
            raise InputError(f"the limit of {max_cells:,} cells is under any example of this task")
        # The task's own cap is Python. The graph has the line through its least and its most.
        self._caps = [
            self.task.max_iterations(np.ones((1,) * (axes - 1) + (cells,), np.int32))
            for cells in (1, max_cells)
        ]
        self.limits = {
            "max_cells": max_cells,
            "max_iterations": min(max_iterations or self._caps[1], 2**31 - 1),
            "max_request_cells": max(max_cells, REQUEST_POSITIONS),
            "shape": shape,  # Of every example, if the task has only one.
        }
        inputs = [tf.TensorSpec([None] * (1 + axes), tf.int32, "x")]
        self.is_told_lengths = self.task.answer_length(2**30) is None
        if self.is_told_lengths:
            inputs.append(tf.TensorSpec([None], tf.int32, "answer_length"))
        self.signatures = {"serving_default": (self.solve, inputs)}

    def solve(self, x: Tensor, answer_length: Tensor = None) -> dict[str, Tensor]:
        x = self._checked(x)
        if not self.task.is_aligned:
            x = self._on_tape(x, answer_length)
        reply = self.answer({"x": x}, self._cap(_count(x != ABSENT)))
        if not self.task.is_aligned:
            rows = tf.shape(x)[0]
            flat = (
                tf.reshape(a, (rows, -1)) for a in (reply["values"], self.task.slots_in({"x": x}))
            )
            reply["values"] = tf.ragged.boolean_mask(*flat).to_tensor(ABSENT)
        return reply

    def trials(self, signatures: Any) -> Iterator[tuple[dict[str, Any], Any, Solution]]:
        for x in self.samples:
            told = {"answer_length": np.full(len(x), 1, np.int32)} if self.is_told_lengths else {}
            reply = signatures["serving_default"](x=x, **told)
            examples = [Example(row, answer_length=1 if told else None) for row in x]
            cap = int(self._cap(self._tape(int((x[0] != ABSENT).sum()))))
            for row, solution in enumerate(self.model.solve_many(examples, cap)):
                found = {key: tensor[row].numpy() for key, tensor in reply.items()}
                # A task's own label may know of more that is wrong than the graph does.
                found["converged"] &= (
                    type(self.task).solution is Task.solution or solution.converged
                )
                yield found, solution.values, solution

    def _tape(self, cells: int) -> int:
        return max(cells, self.task.answer_length(cells) or 0)

    def _cap(self, cells: Tensor) -> Tensor:
        (least, most), limit = self._caps, self.limits["max_cells"]
        rise = (most - least) * (tf.cast(cells, tf.int64) - 1) // max(limit - 1, 1)
        return tf.cast(tf.minimum(least + rise, self.limits["max_iterations"]), tf.int32)

    def _on_tape(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        rows, cells = tf.shape(x)[0], _count(x != ABSENT)
        if lengths is None:
            lengths = tf.maximum(self.task.answer_length(cells) + 0 * cells, 1)
        fits = require(tf.size(lengths) == rows, "answer_length needs an entry for each example")
        with tf.control_dependencies([fits]):
            shape = tf.maximum(tf.shape(x), tf.one_hot(1, x.shape.rank, tf.reduce_max(lengths), 0))
            rules = {"answer_length must be at least 1": lengths > 0}
            if x.shape.rank == 2:
                last = tf.sequence_mask(cells, tf.shape(x)[1]) == (x != ABSENT)
                rules["its padding must come last"] = tf.reduce_all(last, axis=1)
            else:
                rules["its padding must come last"] = x[:, 0, 0] != ABSENT
            checks = [*self._check_shape(shape), require_each(rules, _labels(x))]
        with tf.control_dependencies(checks):
            x = tf.pad(x, tf.stack([0 * shape, shape - tf.shape(x)], 1), constant_values=ABSENT)
        flat = self.task.on_tape(tf.reshape(x, (rows, -1)), lengths[:, None], ops)
        return tf.reshape(flat, tf.shape(x))

    def _checked(self, x: Tensor) -> Tensor:
        checks, only = self._check_shape(tf.shape(x)), self.limits["shape"]
        if only:
            fits = tf.reduce_all(tf.shape(x)[1:] == only)
            checks.append(require(fits, f"each example must have the shape {list(only)}"))
        with tf.control_dependencies(checks):
            x = tf.ensure_shape(x, (None, *only)) if only else tf.identity(x)
        last = self.task.input_symbols - 1
        rules = {
            f"x must be 0 to {last}, or -1 for padding": _count((x < ABSENT) | (x > last)) == 0,
            "it is all padding": _count(x != ABSENT) > 0,
        }
        with tf.control_dependencies([require_each(rules, _labels(x))]):
            return tf.identity(x)

    def _check_shape(self, shape: Tensor) -> list[Tensor]:
        each, together = self.limits["max_cells"], self.limits["max_request_cells"]
        cells, total = (tf.reduce_prod(tf.cast(sides, tf.int64)) for sides in (shape[1:], shape))
        over = f" cells are over the limit of {together} in one request"
        return [
            require(total > 0, "x is empty"),
            require(cells <= each, cells, f" cells are over the limit of {each}"),
            require(total <= together, total, f"{over}; send fewer examples at a time"),
        ]


def _count(flags: Tensor) -> Tensor:
    return tf.math.count_nonzero(flags, axis=range(1, flags.shape.rank), dtype=tf.int32)


def _labels(x: Tensor) -> Tensor:
    return tf.strings.join(["example ", tf.as_string(tf.range(tf.shape(x)[0]))])


def _samples(spec: Any) -> list[Ints]:
    """Pairs of inputs at a few sizes. Where the task can draw none, their symbols are random."""
    trained, drawn = spec.task_table.size or 8, []
    sizes = sorted({1, 5, trained, 2 * trained})
    for size in sizes:
        with suppress(InputError):
            drawn.append(np.stack([example.x for example in spec.task.generate(size, 2)]))
    rng = np.random.default_rng(0)
    shapes = [(2, *range(size, size + len(spec.axes))) for size in sizes]
    return drawn or [rng.integers(spec.task.input_symbols, size=s, dtype=np.int32) for s in shapes]
