"""The unroll that `fit` trains, and with it mechanism 4, self-correction.

    for t = 1 … depth + 2:
        overwrite some nodes of the state with faults
        logits, own state = step(state)
        target = correct_step(the true state, or the actual one once it has had a fault)
        state  = the own state, or the target

On the true states, `correct_step` gives the depth-supervised target, so a model that
has made a mistake is asked for the true value regardless. After an injected fault it is
asked for what its operands imply, which teaches it to recompute and never to copy itself.
A one-step example is the same loop, run once from a later state. Under the self-scheduled
loss the count is fixed, and every iteration's target is the final answer.
"""

from typing import Any, NamedTuple

from keras import ops

from keras_lss.circuits.circuit import ABSENT
from keras_lss.core.block import Training
from keras_lss.core.layers import NOISE_SITE
from keras_lss.core.supervision import Lesson, make_supervision
from keras_lss.errors import InputError, users_code
from keras_lss.recipe.settings import Loss
from keras_lss.runtime.backend import Tensor, bounded_loop, uniform
from keras_lss.training.trainer import NODE_KINDS, Examples, Trainer, inputs_of, node_kinds, tally


class _Carry(NamedTuple):
    state: Tensor  # [batch, nodes, hidden_dim]
    values: Tensor  # [batch, nodes]: what the state holds
    truth: Tensor  # [batch, nodes]: the previous target
    faulted: Tensor  # [batch, 1]
    totals: Tensor  # The tally so far.


class LatentTrainer(Trainer):
    def __init__(self, solver: Any, loss: Loss, **kwargs: Any) -> None:
        super().__init__(solver, loss, **kwargs)
        self.supervision = make_supervision(loss)

    def totals(self, examples: Examples) -> Tensor:
        solver, embed, seed = self.solver, self.solver.anchor.embed, examples["seed"][0]
        training, kinds = Training(examples["sharpness"], seed), node_kinds(examples)
        prepared = solver.recurrence.prepare(inputs_of(examples), training)
        own = examples["own_states"][:, None] == 1
        recomputes = examples["recomputes"][:, None] == 1

        def iteration(index: Tensor, carry: _Carry) -> _Carry:
            faults = ops.take(examples["faults"], index, axis=1)
            hit = faults != ABSENT
            values = ops.where(hit, faults, carry.values)
            state = ops.where(hit[..., None], embed(values), carry.state)
            faulted = carry.faulted | (ops.any(hit, axis=1, keepdims=True) & recomputes)

            logits, own_state = solver.step(prepared, state, training._replace(seed=seed + index))
            own_state = _passed_on(own_state, examples, seed + index)
            answer = ops.argmax(logits, axis=-1)
            reference = ops.where(faulted, values, carry.truth)
            target, losses = self._supervise(examples, reference, logits)
            return _Carry(
                state=ops.where(own[..., None], own_state, embed(target)),
                values=ops.where(own, answer, target),
                truth=target,
                faulted=faulted,
                totals=carry.totals + tally(losses, answer != target, kinds),
            )

        start = examples["start"]
        totals = ops.zeros((3, len(NODE_KINDS)))
        first = _Carry(embed(start), start, start, ops.zeros_like(own), totals)
        count, bound = ops.max(examples["iterations"]), examples["faults"].shape[1]
        return bounded_loop(iteration, first, count, bound).totals

    def _supervise(
        self, examples: Examples, reference: Tensor, logits: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each node's target, and its loss."""
        lesson = Lesson(
            answers=examples["answers"],
            correct_step=lambda: self.solver.task.correct_step(examples, reference, ops),
            alpha=examples["alpha"][:, None],
        )
        with users_code(f"loss.kind {self.settings.kind}"):
            targets = self.supervision.targets(lesson)
            losses = self.supervision.losses(targets, logits, lesson)
            if tuple(losses.shape) != tuple(reference.shape):
                raise InputError(f"should give a loss for each node, not shape {losses.shape}")
        return targets, losses


def _passed_on(state: Tensor, examples: Examples, seed: Tensor) -> Tensor:
    """The model's own state, with its gradient damped and noise added, if the recipe asks.

    Modular arithmetic is chaotic, so a gradient grows at each iteration that it goes back.
    """
    if "state_gradient" in examples:
        frozen = ops.stop_gradient(state)
        state = frozen + examples["state_gradient"][:, None, None] * (state - frozen)
    if "state_noise" in examples:
        unit_noise = (uniform(ops.shape(state), seed, NOISE_SITE) - 0.5) * 12**0.5
        state += examples["state_noise"][:, None, None] * unit_noise
    return state
