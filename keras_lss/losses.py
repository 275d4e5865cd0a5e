"""Mechanism 2a, latent supervision by depth.

    target(node, t) = value(node)  if depth(node) < t,  else empty
    loss            = Σ_t Σ_node  CE(Head(hidden_t[node]), target(node, t))

The trainer divides the sum by its number of terms.
"""

from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_lss.backend import Tensor
from keras_lss.circuits.circuit import ABSENT, MODULUS, Ints

__all__ = ["LatentSupervision", "depth_targets"]


def depth_targets(values: Ints, depths: Ints, iteration: ArrayLike, modulus: int = MODULUS) -> Ints:
    """The true state after `iteration` steps, with `modulus` for empty."""
    return np.where(np.less(depths, iteration), values, modulus).astype(np.int32)


@keras.saving.register_keras_serializable(package="keras_lss")
class LatentSupervision(keras.losses.Loss):
    """Cross-entropy of logits [..., modulus + 1] against integer targets; −1 costs nothing.

    With `label_smoothing`, a case that is already right stops pulling on the weights,
    which leaves the gradient to the few that are still wrong.
    """

    def __init__(self, label_smoothing: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.label_smoothing = label_smoothing

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        targets, classes = ops.cast(y_true, "int32"), y_pred.shape[-1]
        wanted = ops.one_hot(targets, classes) * (1 - self.label_smoothing)
        wanted += self.label_smoothing / classes
        return ops.where(targets == ABSENT, 0.0, -ops.sum(wanted * ops.log_softmax(y_pred), -1))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"label_smoothing": self.label_smoothing}
