"""Mechanism 2, latent supervision. With p = softmax(Head(hidden_t[node])):

    2a, by depth         −log p[value(node) if depth(node) < t, else empty]
    2b, self-scheduled   −log(p[value(node)] + α · p[empty])

The trainer takes the mean over iterations t and nodes.
"""

from typing import Any

import keras
from keras import ops

from keras_lss.backend import Tensor
from keras_lss.circuits.circuit import ABSENT
from keras_lss.circuits.exact import depth_targets

__all__ = ["LatentSupervision", "depth_targets", "self_scheduled"]


def self_scheduled(
    values: Tensor, logits: Tensor, alpha: Tensor, label_smoothing: float = 0.0
) -> Tensor:
    """The loss of each node, against its true value; −1 costs nothing.

    A node does best to stay empty until it would be right with a chance above `alpha`.
    `label_smoothing` also keeps `empty` within reach while `alpha` is 0.
    """
    values, classes = ops.cast(values, "int32"), logits.shape[-1]
    log_p = ops.log_softmax(logits)
    right = ops.sum(ops.one_hot(values, classes) * log_p, axis=-1)
    abstaining = log_p[..., -1] + ops.where(alpha > 0, ops.log(alpha + 1e-30), -1e9)
    credit = ops.logsumexp(ops.stack([right, abstaining]), axis=0)
    smoothed = (1 - label_smoothing) * credit + label_smoothing * ops.mean(log_p, axis=-1)
    return ops.where(values == ABSENT, 0.0, -smoothed)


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
