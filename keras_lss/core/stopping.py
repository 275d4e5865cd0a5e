"""What every stopping rule offers."""

from typing import NamedTuple

from keras import ops

from keras_lss.errors import located
from keras_lss.recipe.models import LatentModel
from keras_lss.runtime.backend import Tensor
from keras_lss.runtime.importing import construct


class Iteration(NamedTuple):
    """What one iteration did to a batch of circuits."""

    before: Tensor  # [batch, nodes]: the values that it started from,
    values: Tensor  # and those that it gave.
    logits: Tensor  # [batch, nodes, modulus + 1]
    number: Tensor  # [batch]: 1 for a circuit's first iteration.
    present: Tensor  # [batch, nodes]: false for padding.
    empty: int  # The value that stands for empty.

    def every_node(self, flags: Tensor) -> Tensor:
        """[batch]: whether `flags` [batch, nodes] holds for all of a circuit's nodes."""
        return ops.all(flags | ~self.present, axis=1)


class StoppingRule:
    """Subclass it, and write `__call__` with `keras.ops`: it runs inside the compiled loop."""

    def __call__(self, iteration: Iteration) -> Tensor:
        """[batch]: true for the circuits that stop."""
        raise NotImplementedError("a stopping rule defines __call__(iteration)")


# Stop when an iteration changes no value. It is the rule of a discrete state.
class FixedPoint(StoppingRule):
    def __call__(self, iteration: Iteration) -> Tensor:
        return iteration.every_node(iteration.values == iteration.before)


# Stop as soon as no node is empty. It is the rule of a continuous state.
class NoneEmpty(StoppingRule):
    def __call__(self, iteration: Iteration) -> Tensor:
        return iteration.every_node(iteration.values != iteration.empty)


# Stop after a set number of iterations, whatever the values.
class Count(StoppingRule):
    def __init__(self, iterations: int) -> None:
        if type(iterations) is not int or not 0 < iterations < 2**31:
            raise ValueError(f"iterations must be a whole number from 1, not {iterations!r}")
        self.iterations = iterations

    def __call__(self, iteration: Iteration) -> Tensor:
        return iteration.number >= self.iterations


# Stopping rules: from what an iteration did, to whether each circuit stops.
_BUILT_IN = {"fixed_point": FixedPoint, "none_empty": NoneEmpty, "count": Count}


def make_stopping_rule(settings: LatentModel) -> StoppingRule:
    name = settings.stopping_name
    with located(f"model.stopping {name}"):
        return construct(_BUILT_IN.get(name, name), settings.stopping_options, StoppingRule)
