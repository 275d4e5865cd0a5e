"""The baselines' losses. Of each example they use the circuit and its answers, and no state."""

from typing import Any

from keras import ops

from keras_lss.core.supervision import cross_entropy
from keras_lss.runtime.backend import Tensor
from keras_lss.tasks.circuits.tokens import END, START
from keras_lss.training.trainer import Examples, Kept, Trainer, tally


class FinalOutputTrainer(Trainer):
    """Cross-entropy of each node's value, after the last layer."""

    def totals(self, examples: Examples, settings: Any, kept: Kept) -> Tensor:
        logits = self.solver(self.inputs_of(examples), seed=examples["seed"][0])
        answers = examples["answers"]
        losses = cross_entropy(answers, logits, self.recipe.loss.label_smoothing)
        return tally(losses, ops.argmax(logits, axis=-1) != answers, self.kinds_of(examples))


class NextTokenTrainer(Trainer):
    """Cross-entropy of each token of the working, given the true ones before it."""

    @property
    def answer_kinds(self) -> tuple[str, ...]:
        return "copied", "numbers"

    def totals(self, examples: Examples, settings: Any, kept: Kept) -> Tensor:
        given, wanted = examples["tokens"][:, :-1], examples["tokens"][:, 1:]
        logits = self.solver(given, seed=examples["seed"][0])
        losses = cross_entropy(wanted, logits, self.recipe.loss.label_smoothing)

        opened = ops.cast(given == START, "int32") - ops.cast(given == END, "int32")
        vocabulary = self.solver.vocabulary
        number = (wanted >= vocabulary.first_number) & (wanted < vocabulary.first_name)
        kinds = ops.stack([~number, number], axis=-1) & (ops.cumsum(opened, axis=1) > 0)[..., None]
        weights = ops.cast(kinds, "float32") * ops.array([1.0, self.recipe.loss.number_weight])
        return tally(losses, ops.argmax(logits, axis=-1) != wanted, weights)
