"""The one loop that steps a latent model. Solving, every analysis and the export run it."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from keras import ops

from keras_lss.blocks import Block
from keras_lss.circuits.circuit import ABSENT
from keras_lss.core.anchors import Anchor
from keras_lss.core.layers import NO_HOOKS, Hooks
from keras_lss.core.stopping import Iteration, StoppingRule
from keras_lss.runtime.backend import CompiledFunctions, Tensor, while_loop

Inputs = Mapping[str, Tensor]


class Recurrent(Protocol):
    """What the loop needs of a model."""

    empty: int
    recurrence: Block
    anchor: Anchor
    stopping: StoppingRule
    compiled_functions: CompiledFunctions

    def step(self, prepared: Any, state: Tensor, *, hooks: Hooks) -> tuple[Tensor, Tensor]: ...


class Standing(NamedTuple):
    """Where a batch of circuits stands. A circuit that has ended keeps its values and count."""

    state: Tensor  # [batch, nodes, hidden_dim]
    values: Tensor  # [batch, nodes]
    iterations: Tensor  # [batch]
    stopped: Tensor  # [batch]: by the model's rule.


def starting(model: Recurrent, inputs: Inputs) -> Standing:
    """Every node empty."""
    values = ops.zeros_like(inputs["names"]) + model.empty
    zeros = ops.zeros_like(ops.sum(values, axis=1))
    return Standing(model.anchor.embed(values), values, zeros, zeros != 0)


def iterate_once(
    model: Recurrent, inputs: Inputs, prepared: Any, old: Standing, hooks: Hooks = NO_HOOKS
) -> Standing:
    logits, state = model.step(prepared, old.state, hooks=hooks)
    values, number = ops.argmax(logits, axis=-1), old.iterations + 1
    present = inputs["names"] != ABSENT
    iteration = Iteration(old.values, values, logits, number, present, model.empty)
    stopped = ops.cast(model.stopping(iteration), "bool")
    return Standing(state, values, number, stopped)


def iterate(
    model: Recurrent, inputs: Inputs, start: Standing, caps: Tensor, busy: Tensor, budget: Tensor
) -> Standing:
    """Iterate on the device, each circuit until it stops or reaches its entry of `caps`.

    It hands back once fewer than `busy` circuits are running, or after `budget` iterations.
    """
    prepared = model.recurrence.prepare(inputs, None)

    def running(standing: Standing) -> Tensor:
        return ~standing.stopped & (standing.iterations < caps)

    def goes_on(carry: tuple[Tensor, Standing]) -> Tensor:
        return (carry[0] > 0) & (ops.sum(ops.cast(running(carry[1]), "int32")) >= busy)

    def body(carry: tuple[Tensor, Standing]) -> tuple[Tensor, Standing]:
        left, old = carry
        new, live = iterate_once(model, inputs, prepared, old), running(old)
        return left - 1, Standing(
            new.state,
            ops.where(live[:, None], new.values, old.values),
            ops.where(live, new.iterations, old.iterations),
            ops.where(live, new.stopped, old.stopped),
        )

    return while_loop(goes_on, body, (budget, start))[1]
