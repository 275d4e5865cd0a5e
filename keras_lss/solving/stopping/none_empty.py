"""Stop as soon as no node is empty. It is the rule of a continuous state."""

from keras_lss.backend import Tensor
from keras_lss.solving.stopping.rule import Iteration, StoppingRule


class NoneEmpty(StoppingRule):
    def __call__(self, iteration: Iteration) -> Tensor:
        return iteration.every_node(iteration.values != iteration.empty)
