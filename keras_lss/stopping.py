"""Stopping rules: from what an iteration did, to whether each example stops."""

from typing import NamedTuple, Self

from keras_lss.layers.basics import everywhere, serializable
from keras_lss.runtime.backend import Tensor
from keras_lss.runtime.machine import MAX_ITERATIONS


class Iteration(NamedTuple):
    """What one iteration did to a batch. On a grid, `nodes` stands for two axes."""

    before: Tensor  # [batch, nodes]: the values that it started from,
    values: Tensor  # and those that it gave.
    logits: Tensor  # [batch, nodes, symbols + 1]
    number: Tensor  # [batch]: 1 for an example's first iteration.
    present: Tensor  # [batch, nodes]: false for padding.
    empty: int  # The value that stands for empty.
    slots: Tensor = None  # [batch, nodes]: true where an answer stands. By default, `present`.

    def every_node(self, flags: Tensor) -> Tensor:
        """[batch]: whether `flags` [batch, nodes] holds for all of an example's nodes."""
        return everywhere(flags | ~self.present)

    def every_slot(self, flags: Tensor) -> Tensor:
        return self.every_node(flags if self.slots is None else flags | ~self.slots)


class StoppingRule:
    """Subclass it, and write `__call__` with `keras.ops`: it runs inside the compiled loop."""

    def __call__(self, iteration: Iteration) -> Tensor:
        """[batch]: true for the examples that stop."""
        raise NotImplementedError("a stopping rule defines __call__(iteration)")

    def get_config(self) -> dict[str, object]:
        """The constructor's arguments, for saving a model that was built by hand."""
        return dict(vars(self))

    @classmethod
    def from_config(cls, config: dict[str, object]) -> Self:
        return cls(**config)


@serializable
class FixedPoint(StoppingRule):
    """Stop when an iteration changes no value. It is the rule of a discrete state."""

    def __call__(self, iteration: Iteration) -> Tensor:
        return iteration.every_node(iteration.values == iteration.before)


@serializable
class NoneEmpty(StoppingRule):
    """Stop as soon as no answer is empty. It is the rule of a continuous state."""

    def __call__(self, iteration: Iteration) -> Tensor:
        return iteration.every_slot(iteration.values != iteration.empty)


@serializable
class Settled(StoppingRule):
    """Stop when no answer is empty, and none has changed. It is the rule of made-up symbols."""

    def __call__(self, iteration: Iteration) -> Tensor:
        values = iteration.values
        return iteration.every_slot((values != iteration.empty) & (values == iteration.before))


@serializable
class Count(StoppingRule):
    """Stop after a set number of iterations, whatever the values."""

    def __init__(self, iterations: int) -> None:
        if type(iterations) is not int or not 0 < iterations <= MAX_ITERATIONS:
            raise ValueError(f"iterations must be a whole number from 1, not {iterations!r}")
        self.iterations = iterations

    def __call__(self, iteration: Iteration) -> Tensor:
        return iteration.number >= self.iterations


RULES = {"fixed_point": FixedPoint, "none_empty": NoneEmpty, "settled": Settled, "count": Count}
