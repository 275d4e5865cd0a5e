"""The baselines' losses. Of each example they use the circuit and its answers, and no state."""

from keras import ops

from keras_lss.backend import Tensor
from keras_lss.circuits.tokens import PAD, START, chain_of_thought
from keras_lss.training.trainer import Examples, Trainer, node_kinds, tally

_INPUTS = ("names", "operand_names", "operators", "literals")


class FinalOutputTrainer(Trainer):
    """Cross-entropy of each node's value, after the last layer."""

    def totals(self, examples: Examples) -> Tensor:
        inputs = {field: examples[field] for field in _INPUTS}
        logits, answers = self.solver(inputs, **self.dropout_seed(examples)), examples["answers"]
        wrong = ops.argmax(logits, axis=-1) != answers
        return tally(self.cross_entropy(answers, logits), wrong, node_kinds(examples))


class NextTokenTrainer(Trainer):
    """Cross-entropy of each token after <START>, given the true ones before it."""

    answer_kinds = ("working",)

    def totals(self, examples: Examples) -> Tensor:
        tokens = chain_of_thought(examples, examples["answers"], self.solver.spec.modulus, ops)
        given, wanted = tokens[:, :-1], tokens[:, 1:]
        logits = self.solver(given, **self.dropout_seed(examples))
        written = (ops.cumsum(ops.cast(given == START, "int32"), axis=1) > 0) & (wanted != PAD)
        wrong = ops.argmax(logits, axis=-1) != wanted
        kinds = ops.cast(written[..., None], "float32")
        return tally(self.cross_entropy(wanted, logits), wrong, kinds)
