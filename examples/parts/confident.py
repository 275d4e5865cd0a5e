"""A stopping rule: stop when every node holds a value that the model is sure of."""

from typing import Any

from keras import ops

from keras_lss import parts


class StopWhenConfident(parts.StoppingRule):
    def __init__(self, threshold: float = 0.5) -> None:
        self.threshold = threshold

    def __call__(self, iteration: parts.Iteration) -> Any:
        sure = ops.max(ops.softmax(iteration.logits), axis=-1) > self.threshold
        return iteration.every_node(sure & (iteration.values != iteration.empty))
