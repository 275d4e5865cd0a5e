"""Stop when an iteration changes no value. It is the rule of a discrete state."""

from keras_lss.backend import Tensor
from keras_lss.solving.stopping.rule import Iteration, StoppingRule


class FixedPoint(StoppingRule):
    def __call__(self, iteration: Iteration) -> Tensor:
        return iteration.every_node(iteration.values == iteration.before)
