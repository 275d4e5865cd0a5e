"""Mechanism 2a, supervision by depth. With p = softmax(Head(hidden_t[node])):

loss = −log p[value(node) if depth(node) < t, else empty]
"""

from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_lss.backend import Tensor
from keras_lss.circuits.circuit import ABSENT, MODULUS, Ints
from keras_lss.errors import InputError
from keras_lss.layers.ranges import nan_outside
from keras_lss.losses.supervision import Lesson, Supervision


class ByDepth(Supervision):
    def losses(self, targets: Tensor, logits: Tensor, lesson: Lesson) -> Tensor:
        return cross_entropy(targets, logits, self.label_smoothing)


def depth_targets(values: Ints, depths: Ints, iteration: ArrayLike, modulus: int = MODULUS) -> Ints:
    """The true state after `iteration` steps, with `modulus` for empty."""
    if (largest := np.max(values, initial=0)) > modulus:
        raise InputError(f"the value {largest} is past the modulus, {modulus}; pass `modulus`")
    return np.where(np.less(depths, iteration), values, modulus).astype(np.int32)


def cross_entropy(targets: Tensor, logits: Tensor, label_smoothing: float = 0.0) -> Tensor:
    """For each target; −1 costs nothing.

    With `label_smoothing`, a case that is already right stops pulling on the weights,
    which leaves the gradient to the few that are still wrong.
    """
    targets, classes = ops.cast(targets, "int32"), logits.shape[-1]
    wanted = ops.one_hot(targets, classes) * (1 - label_smoothing) + label_smoothing / classes
    losses = ops.where(targets == ABSENT, 0.0, -ops.sum(wanted * ops.log_softmax(logits), -1))
    return losses + nan_outside(targets, ABSENT, classes - 1, "a target", losses.dtype)


@keras.saving.register_keras_serializable(package="keras_lss")
class LatentSupervision(keras.losses.Loss):
    """Cross-entropy of logits [..., modulus + 1] against integer targets; −1 costs nothing."""

    def __init__(self, label_smoothing: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.label_smoothing = label_smoothing

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return cross_entropy(y_true, y_pred, self.label_smoothing)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"label_smoothing": self.label_smoothing}
