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

from typing import NamedTuple

from keras import ops

from keras_lss.backend import Tensor, bounded_loop
from keras_lss.circuits.circuit import ABSENT
from keras_lss.circuits.exact import correct_step
from keras_lss.losses import self_scheduled
from keras_lss.training.trainer import NODE_KINDS, Examples, Trainer, node_kinds, tally


class _Carry(NamedTuple):
    state: Tensor  # [batch, nodes, hidden_dim]
    values: Tensor  # [batch, nodes]: what the state holds
    truth: Tensor  # [batch, nodes]: the previous target
    faulted: Tensor  # [batch, 1]
    totals: Tensor  # The tally so far.


class LatentTrainer(Trainer):
    def totals(self, examples: Examples) -> Tensor:
        solver, embed = self.solver, self.solver.anchor.embed
        equations, kinds = solver.encode(examples), node_kinds(examples)
        own = examples["own_states"][:, None] == 1

        def iteration(index: Tensor, carry: _Carry) -> _Carry:
            faults = ops.take(examples["faults"], index, axis=1)
            hit = faults != ABSENT
            values = ops.where(hit, faults, carry.values)
            state = ops.where(hit[..., None], embed(values), carry.state)
            faulted = carry.faulted | ops.any(hit, axis=1, keepdims=True)

            options = {"sharpness": examples["sharpness"], **self.dropout_seed(examples, index)}
            logits, own_state = solver.step(equations, state, **options)
            if solver.spec.state == "continuous":
                own_state = _damp_gradient(own_state, examples["state_gradient"][:, None, None])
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
        if self.settings.kind == "self_scheduled":
            target, alpha = examples["answers"], examples["alpha"][:, None]
            return target, self_scheduled(target, logits, alpha, self.settings.label_smoothing)
        target = correct_step(examples, reference, self.solver.spec.modulus, ops)
        return target, self.cross_entropy(target, logits)


def _damp_gradient(state: Tensor, share: Tensor) -> Tensor:
    """Modular arithmetic is chaotic, so a gradient grows at each iteration that it goes back."""
    frozen = ops.stop_gradient(state)
    return frozen + share * (state - frozen)
