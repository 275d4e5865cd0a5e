"""Stop after a set number of iterations, whatever the values."""

from keras_lss.backend import Tensor
from keras_lss.solving.stopping.rule import Iteration, StoppingRule


class Count(StoppingRule):
    def __init__(self, iterations: int) -> None:
        if type(iterations) is not int or not 0 < iterations < 2**31:
            raise ValueError(f"iterations must be a whole number from 1, not {iterations!r}")
        self.iterations = iterations

    def __call__(self, iteration: Iteration) -> Tensor:
        return iteration.number >= self.iterations
