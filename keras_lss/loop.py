"""The one loop that steps a latent model. Solving, every analysis and the export run it."""

from functools import partial
from typing import NamedTuple

import keras
from keras import ops

from keras_lss.layers.basics import NO_HOOKS, Hooks, everywhere, where_rows
from keras_lss.runtime.backend import Tensor, as_if, while_loop
from keras_lss.stopping import Iteration
from keras_lss.tasks.base import ABSENT


class Encoded(NamedTuple):
    """What `LatentSolver.encode` makes of a batch. It is the same at every iteration."""

    context: dict[str, Tensor]  # All that the embedding gave, with `embedded` and `mask`.
    present: Tensor  # [batch, *positions]: false for padding.
    slots: Tensor  # The same shape: true where an answer stands.


class Training(NamedTuple):
    """What a block may ask for in training. When solving, it is told none of this."""

    sharpness: Tensor  # [batch]: a factor on attention logits; or `None`, for the block's own.
    seed: Tensor  # An integer, for `parts.uniform`.
    rounding: Tensor = 1.0  # How far made-up symbols are rounded at this step, from 0 to 1.


class SolverState(NamedTuple):
    """Where a batch stands. An example that has ended keeps all but its state."""

    state: Tensor  # Only the model knows what is in it.
    values: Tensor  # [batch, *positions]
    iterations: Tensor  # [batch]
    stopped: Tensor  # [batch]: by the model's rule.
    factors_right: Tensor  # [batch]: whether a state of several factors still spells its input.


def starting(model: keras.Model, encoded: Encoded) -> SolverState:
    """Every position empty."""
    values = ops.zeros_like(encoded.present, "int32") + model.empty
    zeros = ops.zeros(ops.shape(values)[:1], "int32")
    return SolverState(model.hold(encoded, values), values, zeros, zeros != 0, zeros == 0)


def iterate_once(
    model: keras.Model, encoded: Encoded, old: SolverState, hooks: Hooks = NO_HOOKS
) -> SolverState:
    number, right = old.iterations + 1, old.factors_right
    logits, state, by_factor = model.iterate(encoded, old.state, None, number, hooks)
    values = ops.argmax(logits, axis=-1)
    if by_factor:
        given = model.factor_symbols(encoded, ops.zeros_like(values) + ABSENT)
        flags = [(ops.argmax(by_factor[f], -1) == x) | (x == ABSENT) for f, x in given.items()]
        right = everywhere(ops.stack(flags, axis=-1))
    _, present, slots = encoded
    iteration = Iteration(old.values, values, logits, number, present, model.empty, slots)
    return SolverState(state, values, number, ops.cast(model.stopping(iteration), "bool"), right)


def iterate(
    model: keras.Model,
    encoded: Encoded,
    start: SolverState,
    caps: Tensor,
    busy: Tensor,
    budget: Tensor,
) -> SolverState:
    """Iterate on the device, each example until it stops or reaches its entry of `caps`.

    It hands back once fewer than `busy` examples are running, or after `budget` iterations.
    """

    def running(now: SolverState) -> Tensor:
        return ~now.stopped & (now.iterations < caps)

    def goes_on(carry: tuple[Tensor, SolverState]) -> Tensor:
        return (carry[0] > 0) & (ops.sum(ops.cast(running(carry[1]), "int32")) >= busy)

    def body(carry: tuple[Tensor, SolverState]) -> tuple[Tensor, SolverState]:
        left, old = carry
        # Some layers, such as an LSTM with dropout, move their seeds even when solving.
        new, *_ = as_if(model, partial(iterate_once, model, encoded, old))
        return left - 1, SolverState(new.state, *where_rows(running(old), new[1:], old[1:]))

    return while_loop(goes_on, body, (budget, start))[1]


def to_the_end(model: keras.Model, encoded: Encoded, caps: Tensor | None = None) -> SolverState:
    """By default an example gets the model's `max_iterations`, or twice its positions plus 8."""
    if caps is None:
        sizes = ops.count_nonzero(encoded.present, tuple(range(1, len(encoded.present.shape))))
        caps = 0 * sizes + model.max_iterations if model.max_iterations else 2 * sizes + 8
    return iterate(model, encoded, starting(model, encoded), caps, busy=1, budget=ops.max(caps))


def reply(model: keras.Model, encoded: Encoded, end: SolverState) -> dict[str, Tensor]:
    """`values`, with −1 wherever no answer stands, `iterations` and `converged`."""
    filled = encoded.slots & (end.values != model.empty)
    converged = end.stopped & everywhere(filled == encoded.slots)
    values = ops.where(filled, end.values, ABSENT)
    return {"values": values, "iterations": end.iterations, "converged": converged}


def solve(model: keras.Model, x: Tensor, caps: Tensor | None = None) -> dict[str, Tensor]:
    """From the inputs to the `reply`, in one graph."""
    encoded = model.encode(x)
    return reply(model, encoded, to_the_end(model, encoded, caps))
