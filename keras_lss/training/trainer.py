"""The unroll that `fit` trains, and with it mechanism 4, self-correction.

    for t = 1 … depth + 2:
        overwrite some nodes of the state with faults
        logits, own state = step(state)
        target = correct_step(the true state, or the actual one once it has had a fault)
        state  = the own state, or the target

On the true states, `correct_step` gives the depth-supervised target, so a model that
has made a mistake is asked for the true value regardless. After an injected fault it is
asked for what its operands imply, which teaches it to recompute and never to copy itself.
A one-step example is the same loop, run once from a later state.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from keras import ops

from keras_lss.backend import Logs, ObjectiveModel, Tensor, bounded_loop
from keras_lss.circuits.circuit import ABSENT, MAX_OPERANDS
from keras_lss.circuits.exact import correct_step
from keras_lss.losses import LatentSupervision
from keras_lss.models.latent_solver import LatentSolver

_NODE_KINDS = ("leaves", "one_operand", "two_operands", "three_operands")


class _Carry(NamedTuple):
    state: Tensor  # [batch, nodes, hidden_dim]
    values: Tensor  # [batch, nodes]: what the state holds
    truth: Tensor  # [batch, nodes]: the previous target
    faulted: Tensor  # [batch, 1]
    totals: Tensor  # [3, node kinds]: the sums of loss, wrong answers and answers


class Trainer(ObjectiveModel):
    """Trains `solver` on the batches of `training_batch`."""

    def __init__(self, solver: LatentSolver, label_smoothing: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.solver = solver
        self.node_loss = LatentSupervision(label_smoothing, reduction=None)
        self.built = True

    def objective(self, batch: Mapping[str, Mapping[str, Tensor]]) -> tuple[Tensor, Logs]:
        losses, wrong, answers = ops.unstack(
            sum(self._unroll(batch[kind]) for kind in sorted(batch))
        )
        loss = ops.sum(losses) / ops.sum(answers)
        # A head that serves two operands shows as one kind of node that will not learn.
        by_kind = ops.unstack(ops.divide_no_nan(losses, answers))
        logs = {f"loss_{kind}": value for kind, value in zip(_NODE_KINDS, by_kind, strict=True)}
        return loss, {"loss": loss, "error_rate": ops.sum(wrong) / ops.sum(answers), **logs}

    def _unroll(self, examples: Mapping[str, Tensor]) -> Tensor:
        solver, embed = self.solver, self.solver.anchor.embed
        equations = solver.encode(examples)
        own = examples["own_states"][:, None]
        operand_count = ops.count_nonzero(examples["operands"] != ABSENT, axis=-1)
        kinds = ops.one_hot(operand_count, MAX_OPERANDS + 1)
        kinds *= ops.cast(examples["names"] != ABSENT, kinds.dtype)[..., None]

        def iteration(index: Tensor, carry: _Carry) -> _Carry:
            faults = ops.take(examples["faults"], index, axis=1)
            hit = faults != ABSENT
            values = ops.where(hit, faults, carry.values)
            state = ops.where(hit[..., None], embed(values), carry.state)
            faulted = carry.faulted | ops.any(hit, axis=1, keepdims=True)

            logits, own_state = solver.step(equations, state, examples["sharpness"])
            reference = ops.where(faulted, values, carry.truth)
            target = correct_step(examples, reference, solver.spec.modulus, ops)

            answer = ops.argmax(logits, axis=-1)
            loss = self.node_loss(target, logits)
            scores = ops.stack([loss, ops.cast(answer != target, loss.dtype), ops.ones_like(loss)])
            return _Carry(
                state=ops.where(own[..., None], own_state, embed(target)),
                values=ops.where(own, answer, target),
                truth=target,
                faulted=faulted,
                totals=carry.totals + ops.einsum("sbn,bnk->sk", scores, kinds),
            )

        start = examples["start"]
        totals = ops.zeros((3, len(_NODE_KINDS)))
        first = _Carry(embed(start), start, start, ops.zeros_like(own), totals)
        count, bound = ops.max(examples["iterations"]), examples["faults"].shape[1]
        return bounded_loop(iteration, first, count, bound).totals
