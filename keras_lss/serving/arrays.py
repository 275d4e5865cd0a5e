"""The signature of a model of sequences or grids. A request is checked, and runs as a batch."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from keras_lss.core import loop
from keras_lss.core.latent_solver import LatentSolver
from keras_lss.core.task import ABSENT, Ints
from keras_lss.errors import InputError
from keras_lss.runtime.backend import Tensor
from keras_lss.serving.checks import REQUEST_POSITIONS, Disagreement, require, require_each
from keras_lss.tasks.task import Example, Task


@dataclass(frozen=True)
class Limits:
    """What the export refuses."""

    max_cells: int
    max_iterations: int
    max_request_cells: int
    shape: tuple[int, ...] | None  # Of every example, if the task has only one.


class ArrayEndpoints:
    def __init__(self, model: LatentSolver, max_cells: int, max_iterations: int | None) -> None:
        self.model, self.task, axes = model, model.task, len(model.spec.axes)
        drawn = _samples(model.spec)
        shape = drawn[0].shape[1:] if len({x.shape for x in drawn}) == 1 else None
        self.samples = [x for x in drawn if x[0].size <= max_cells]
        if not self.samples:
            raise InputError(f"the limit of {max_cells:,} cells is under any example of this task")
        # The task's own cap is Python. The graph has the line through its least and its most.
        self._caps = [
            self.task.max_iterations(np.ones((1,) * (axes - 1) + (cells,), np.int32))
            for cells in (1, max_cells)
        ]
        most = min(max_iterations or self._caps[1], 2**31 - 1)
        self.limits = Limits(max_cells, most, max(max_cells, REQUEST_POSITIONS), shape)
        inputs = [tf.TensorSpec([None] * (1 + axes), tf.int32, "x")]
        self.signatures = {"serving_default": (self.solve, inputs)}

    def solve(self, x: Tensor) -> dict[str, Tensor]:
        with tf.control_dependencies(self._check_shape(tf.shape(x, tf.int64))):
            x = tf.identity(x)
        if self.limits.shape:
            x = tf.ensure_shape(x, (None, *self.limits.shape))
        with tf.control_dependencies([self._check_symbols(x)]):
            x = tf.identity(x)
        cap = self._cap(tf.reduce_prod(tf.shape(x)[1:]))
        _, values, iterations, stopped = loop.solve(self.model, {"x": x}, cap)
        filled = (x != ABSENT) & (values != self.model.empty)
        converged = stopped & _every_cell(filled == (x != ABSENT))
        values = tf.where(filled, values, ABSENT)
        return {"values": values, "iterations": iterations, "converged": converged}

    def compare(self, signatures: Any) -> int:
        """Hold the saved signature against `solve`. Returns how many examples they agree on."""
        for x in self.samples:
            reply = {key: t.numpy() for key, t in signatures["serving_default"](x=x).items()}
            solutions = self.model.solve_many(map(Example, x), int(self._cap(x[0].size)))
            for row, solution in enumerate(solutions):
                # A task's own label may know of more that is wrong than the graph does.
                stricter = type(self.task).solution is not Task.solution and not solution.converged
                if (
                    not np.array_equal(reply["values"][row], solution.values)
                    or reply["iterations"][row] != solution.iterations
                    or (reply["converged"][row] != solution.converged and not stricter)
                ):
                    raise Disagreement(f"an example of shape {x.shape[1:]}")
        return sum(map(len, self.samples))

    def _cap(self, cells: Tensor) -> Tensor:
        least, most = self._caps
        rise = (most - least) * (tf.cast(cells, tf.int64) - 1) // max(self.limits.max_cells - 1, 1)
        return tf.cast(tf.minimum(least + rise, self.limits.max_iterations), tf.int32)

    def _check_shape(self, shape: Tensor) -> list[Tensor]:
        limits, cells, total = self.limits, tf.reduce_prod(shape[1:]), tf.reduce_prod(shape)
        over = f" cells are over the limit of {limits.max_request_cells} in one request"
        checks = [
            require(total > 0, "x is empty"),
            require(
                cells <= limits.max_cells, cells, f" cells are over the limit of {limits.max_cells}"
            ),
            require(
                total <= limits.max_request_cells, total, f"{over}; send fewer examples at a time"
            ),
        ]
        if limits.shape:
            fits = tf.reduce_all(shape[1:] == limits.shape)
            checks.append(require(fits, f"each example must have the shape {list(limits.shape)}"))
        return checks

    def _check_symbols(self, x: Tensor) -> Tensor:
        last = self.task.input_symbols - 1
        rules = {
            f"x must be 0 to {last}, or -1 for padding": _every_cell((x >= ABSENT) & (x <= last)),
            "it is all padding": ~_every_cell(x == ABSENT),
        }
        return require_each(
            rules, tf.strings.join(["example ", tf.as_string(tf.range(tf.shape(x)[0]))])
        )


def _every_cell(flags: Tensor) -> Tensor:
    return tf.reduce_all(flags, axis=range(1, flags.shape.rank))


def _samples(spec: Any) -> list[Ints]:
    """Pairs of inputs at a few sizes. Where the task can draw none, their symbols are random."""
    trained, drawn = spec.task_table.size or 8, []
    sizes = sorted({1, 5, trained, 2 * trained})
    for size in sizes:
        with suppress(InputError):
            drawn.append(np.stack([example.x for example in spec.task.generate(size, 2)]))
    rng = np.random.default_rng(0)
    shapes = [(2, *range(size, size + len(spec.axes))) for size in sizes]
    return drawn or [rng.integers(spec.input_symbols, size=s, dtype=np.int32) for s in shapes]
