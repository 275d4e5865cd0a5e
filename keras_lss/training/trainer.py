"""What every trainer shares: from the losses of a batch's answers to one mean, and its logs."""

from collections.abc import Mapping
from typing import Any

from keras import ops

from keras_lss.circuits.circuit import ABSENT, MAX_OPERANDS
from keras_lss.circuits.inputs import INPUT_FIELDS
from keras_lss.recipe.settings import Loss
from keras_lss.runtime.backend import Tensor
from keras_lss.training.step import Objective, ObjectiveModel

Examples = Mapping[str, Tensor]

NODE_KINDS = ("leaves", "one_operand", "two_operands", "three_operands")


class Trainer(ObjectiveModel):
    """Trains `solver` on the batches of `training_batch`."""

    answer_kinds: tuple[str, ...] = NODE_KINDS
    compiled_for: str | None = None  # The examples whose shapes the compiled step has.

    def __init__(self, solver: Any, loss: Loss, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.solver = solver
        self.settings = loss
        self.built = True

    def totals(self, examples: Examples) -> Tensor:
        """The sum of `tally` over every answer that these examples ask for."""
        raise NotImplementedError

    def objective(self, batch: Mapping[str, Examples]) -> Objective:
        losses, wrong, answers = ops.unstack(sum(self.totals(batch[key]) for key in sorted(batch)))
        terms = ops.sum(answers)
        loss = ops.sum(losses) / terms
        # A head that serves two operands shows as one kind of node that will not learn.
        by_kind = ops.unstack(ops.divide_no_nan(losses, answers))
        logs = {f"loss_{kind}": x for kind, x in zip(self.answer_kinds, by_kind, strict=True)}
        return Objective(loss, terms, {"loss": loss, "error_rate": ops.sum(wrong) / terms, **logs})


def inputs_of(examples: Examples) -> dict[str, Tensor]:
    """What the network is given. The answers stay with the trainer."""
    return {field: examples[field] for field in INPUT_FIELDS}


def node_kinds(examples: Examples) -> Tensor:
    """[batch, nodes, 4]: one-hot in NODE_KINDS, and zeros for padding."""
    operand_count = ops.count_nonzero(examples["operands"] != ABSENT, axis=-1)
    kinds = ops.one_hot(operand_count, MAX_OPERANDS + 1)
    return kinds * ops.cast(examples["names"] != ABSENT, kinds.dtype)[..., None]


def tally(losses: Tensor, wrong: Tensor, kinds: Tensor) -> Tensor:
    """[3, kinds]: the sums of loss, wrong answers and answers."""
    scores = ops.stack([losses, ops.cast(wrong, losses.dtype), ops.ones_like(losses)])
    return ops.einsum("sbn,bnk->sk", scores, kinds)
