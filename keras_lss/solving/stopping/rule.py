"""What every stopping rule offers."""

from typing import NamedTuple

from keras import ops

from keras_lss.backend import Tensor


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
