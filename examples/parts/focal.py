"""A loss that weighs down the nodes that the model already gets right."""

from typing import Any

from keras import ops

from keras_lss import parts


class FocalLoss(parts.Supervision):
    def __init__(self, gamma: float = 2.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.gamma = gamma

    def losses(self, targets: Any, logits: Any, lesson: parts.Lesson) -> Any:
        doubt = 1 - ops.exp(-parts.cross_entropy(targets, logits))
        return doubt**self.gamma * parts.cross_entropy(targets, logits, self.label_smoothing)
