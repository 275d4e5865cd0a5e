"""The endpoint of every export. A task adds its checks, and how it reads a request.

The checks pass nothing that they learn to the network.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, TypeVar

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from keras_lss import loop
from keras_lss.checks import leaking_padding
from keras_lss.errors import InputError
from keras_lss.runtime.backend import Tensor
from keras_lss.tasks.base import ABSENT, Solution

REQUEST_POSITIONS = 64 * 4_096  # Nodes, or cells.

Tensors = dict[str, Tensor]
T = TypeVar("T")


class Trial(NamedTuple):
    """A request, with the solutions that `solve` finds, and their `values` or their `text`."""

    signature: str
    request: dict[str, np.ndarray]
    solutions: list[Solution]
    answers: Mapping[str, ArrayLike]


class Endpoint:
    """A task's subclass sets `limits`, calls `add` for each signature, and writes `trials`."""

    usual_size: ClassVar[int]  # The default of `max_size`.
    limits: dict[str, Any]  # What it refuses, as the export's JSON states it.

    def __init__(self, model: keras.Model, max_size: int, max_iterations: int) -> None:
        self.model, self.task = model, model.task
        self.max_size, self.max_iterations = max_size, min(max_iterations, 2**31 - 1)
        self.signatures: dict[str, tuple[Callable[..., Tensors], list[tf.TensorSpec]]] = {}

    def add(self, name: str, solve: Callable[..., Tensors], *inputs: tf.TensorSpec) -> None:
        def signature(*request: Tensor) -> Tensors:
            return solve(*map(_in_shape, request, inputs))

        self.signatures[name] = signature, list(inputs)

    def answer(
        self,
        inputs: Tensors,
        caps: Tensor,
        read_off: Callable[[Tensor], tuple[Tensor, Tensor]] | None = None,
    ) -> Tensors:
        """The whole solving loop.

        `read_off` turns the last values into answers, and says whether they are good. By default
        they have −1 wherever no answer stands, and are good if no slot is empty.
        """
        encoded = self.model.encode(inputs)
        end = loop.to_the_end(self.model, encoded, None if caps is None else self.capped(caps))
        if not read_off:
            return loop.reply(self.model, encoded, end)
        values, good = read_off(end.values)
        return {"values": values, "iterations": end.iterations, "converged": end.stopped & good}

    def capped(self, iterations: Tensor) -> Tensor:
        return tf.cast(tf.minimum(iterations, self.max_iterations), tf.int32)

    def trials(self) -> Iterator[Trial]:
        raise NotImplementedError


class PlainEndpoint(Endpoint):
    """Of a model without a task. It takes arrays like those that the model was built on."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__(model, REQUEST_POSITIONS, model.max_iterations or 2**31)
        self.limits = {"max_request_cells": REQUEST_POSITIONS}
        self.arrays = model.sample if isinstance(model.sample, Mapping) else {"x": model.sample}
        if not all(isinstance(array, np.ndarray) for array in self.arrays.values()):
            raise InputError("an export needs x to be one array, or a dict of arrays")
        self.rank = len(model.encode(model.sample).present.shape)
        first = next(iter(self.arrays.values()))
        sides = [(1, 2) if 0 < axis < self.rank else (0, 0) for axis in range(first.ndim)]
        pads = first is model.sample and first.dtype.kind == "i"
        self.leaks = (
            pads
            and leaking_padding(model, np.pad(first, sides, constant_values=ABSENT)) is not None
        )
        shapes = (
            [None] * min(self.rank, a.ndim) + [*a.shape[self.rank :]] for a in self.arrays.values()
        )
        pairs = zip(self.arrays.items(), shapes, strict=True)
        self.add(
            "serving_default", self.solve, *(tf.TensorSpec(s, a.dtype, k) for (k, a), s in pairs)
        )

    def solve(self, *request: Tensor) -> Tensors:
        first, checks = request[0], []
        cells = tf.reduce_prod(tf.shape(first, tf.int64)[: self.rank])
        checks.append(
            require(
                (cells > 0) & (cells <= self.max_size),
                f"x must have from 1 to {self.max_size} cells",
            )
        )
        if len(request) == 1 and first.dtype.is_integer:
            if count := self.model.input_symbols:
                checks.append(
                    require(
                        (first >= ABSENT) & (first < count),
                        f"x must be from 0 to {count - 1}, or -1 for padding",
                    )
                )
            if self.leaks:
                checks.append(require(first != ABSENT, "this model's block cannot ignore padding"))
        request = after(checks, request)
        given = isinstance(self.model.sample, Mapping)
        return self.answer(
            dict(zip(self.arrays, request, strict=True)) if given else request[0], None
        )

    def trials(self) -> Iterator[Trial]:
        solution = self.model.solve(keras.tree.map_structure(lambda a: a[0], self.model.sample))
        yield Trial(
            "serving_default", dict(self.arrays), [solution], {"values": solution.values[None]}
        )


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
