"""What the signatures of every export share. Its checks pass nothing they learn to the network."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import tensorflow as tf

from keras_lss import loop
from keras_lss.runtime.backend import Tensor
from keras_lss.tasks.base import Solution

REQUEST_POSITIONS = 64 * 4_096  # Nodes, or cells.


class Endpoints:
    """A task's subclass is made from a model, a largest size and a limit on iterations."""

    usual_size: ClassVar[int]  # The default of the largest size.
    model: Any
    limits: dict[str, Any]  # What it refuses, with `max_iterations`.
    signatures: dict[str, tuple[Callable[..., Any], list[tf.TensorSpec]]]

    def answer(self, inputs: dict[str, Tensor], caps: Tensor) -> dict[str, Tensor]:
        """The whole solving loop. `values` has −1 wherever no answer stands."""
        return loop.solve(self.model, inputs, caps)

    def trials(self, signatures: Any) -> Iterator[tuple[dict[str, Any], Any, Solution]]:
        """For some examples: the saved model's reply, the values of `solve`, and its solution."""
        raise NotImplementedError


def require(condition: Tensor, *parts: Tensor) -> Tensor:
    """An op that fails the request, with `parts` as its message, unless `condition` holds."""
    words = [tf.convert_to_tensor(part) for part in parts]
    message = tf.strings.join([w if w.dtype == tf.string else tf.as_string(w) for w in words])
    return tf.Assert(condition, [tf.strings.join(["bad request: ", message])])


def require_each(rules: dict[str, Tensor], labels: Tensor, number: Tensor | None = None) -> Tensor:
    """`rules` maps a cause to a flag for each of `labels`. Names the first that fails.

    If the labels are a circuit's nodes, `number` is its place in the request.
    """
    broken = tf.concat([tf.where(~tf.stack(list(rules.values()))), [[0, 0]]], 0)
    cause = tf.gather(list(rules), broken[0, 0])
    label = tf.gather(tf.concat([labels, [""]], 0), broken[0, 1])
    # Cut to length, and mend any broken UTF-8, which a server could not send back.
    label = tf.strings.unicode_transcode(tf.strings.substr(label, 0, 80), "UTF-8", "UTF-8")
    circuit = () if number is None else ("circuit ", number, ": ")
    return require(tf.shape(broken)[0] == 1, *circuit, label, ": ", cause)
