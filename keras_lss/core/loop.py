"""The one loop that steps a latent model. Solving, every analysis and the export run it."""

from typing import Any, NamedTuple

from keras import ops

from keras_lss.core.block import NO_HOOKS, Hooks, Inputs
from keras_lss.core.layers import where_rows
from keras_lss.core.stopping import Iteration
from keras_lss.runtime.backend import Tensor, while_loop


class Standing(NamedTuple):
    """Where a batch stands. An example that has ended keeps its values and its count."""

    state: Tensor  # Only the model knows what is in it.
    values: Tensor  # [batch, *positions]
    iterations: Tensor  # [batch]
    stopped: Tensor  # [batch]: by the model's rule.


class Prepared(NamedTuple):
    """What is the same at every iteration."""

    for_block: Any
    present: Tensor  # [batch, *positions]: false for padding.
    slots: Tensor  # The same: true where an answer stands.


def prepare(model: Any, inputs: Inputs) -> Prepared:
    task = model.task
    return Prepared(
        model.block.prepare(inputs, None), task.present_in(inputs), task.slots_in(inputs)
    )


def starting(model: Any, prepared: Prepared) -> Standing:
    """Every position empty."""
    values = ops.zeros_like(prepared.present, "int32") + model.empty
    zeros = ops.zeros(ops.shape(values)[:1], "int32")
    return Standing(model.hold(prepared.for_block, values), values, zeros, zeros != 0)


def iterate_once(
    model: Any, prepared: Prepared, old: Standing, hooks: Hooks = NO_HOOKS
) -> Standing:
    number = old.iterations + 1
    now = model.block.at_iteration(prepared.for_block, number)
    logits, state = model.step(now, old.state, hooks=hooks)
    values = ops.argmax(logits, axis=-1)
    _, present, slots = prepared
    iteration = Iteration(old.values, values, logits, number, present, model.empty, slots)
    return Standing(state, values, number, ops.cast(model.stopping(iteration), "bool"))


def iterate(
    model: Any, prepared: Prepared, start: Standing, caps: Tensor, busy: Tensor, budget: Tensor
) -> Standing:
    """Iterate on the device, each example until it stops or reaches its entry of `caps`.

    It hands back once fewer than `busy` examples are running, or after `budget` iterations.
    """

    def running(standing: Standing) -> Tensor:
        return ~standing.stopped & (standing.iterations < caps)

    def goes_on(carry: tuple[Tensor, Standing]) -> Tensor:
        return (carry[0] > 0) & (ops.sum(ops.cast(running(carry[1]), "int32")) >= busy)

    def body(carry: tuple[Tensor, Standing]) -> tuple[Tensor, Standing]:
        left, old = carry
        new = iterate_once(model, prepared, old)
        return left - 1, Standing(new.state, *where_rows(running(old), new[1:], old[1:]))

    return while_loop(goes_on, body, (budget, start))[1]


def solve(model: Any, inputs: Inputs, caps: Tensor) -> Standing:
    """From the inputs to the end, in one graph."""
    prepared = prepare(model, inputs)
    return iterate(model, prepared, starting(model, prepared), caps, busy=1, budget=ops.max(caps))
