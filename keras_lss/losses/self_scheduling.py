"""Mechanism 2b, self-scheduled supervision, which sees no depths:

loss = −log(p[value(node)] + α · p[empty])
"""

from keras import ops

from keras_lss.backend import Tensor
from keras_lss.circuits.circuit import ABSENT
from keras_lss.layers.ranges import nan_outside
from keras_lss.losses.supervision import Lesson, Supervision


class SelfScheduled(Supervision):
    def targets(self, lesson: Lesson) -> Tensor:
        return lesson.answers

    def losses(self, targets: Tensor, logits: Tensor, lesson: Lesson) -> Tensor:
        return self_scheduled(targets, logits, lesson.alpha, self.label_smoothing)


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
    bad = nan_outside(values, ABSENT, classes - 1, "a value", smoothed.dtype)
    return ops.where(values == ABSENT, 0.0, -smoothed) + bad
