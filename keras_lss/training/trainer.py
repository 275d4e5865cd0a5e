"""A training step, written once for both backends: from a batch's losses to new weights."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_lss.recipe.settings import Recipe
from keras_lss.runtime.backend import JAX, Tensor, compile_function

if JAX:
    import jax
else:
    import tensorflow as tf

Examples = Mapping[str, Tensor]
Logs = dict[str, Tensor]
Kept = dict[int, list[Tensor]]  # What each pool takes back, by its number. The examples come first.


class Objective(NamedTuple):
    loss: Tensor  # A mean,
    terms: Tensor  # over this many terms.
    logs: Logs
    kept: Kept


class Trainer(keras.Model):
    """Trains `solver` on the batches of `training_batch`. A subclass writes `totals`."""

    train_function: Any

    def __init__(self, solver: Any, recipe: Recipe, given: Any = None) -> None:
        super().__init__()
        self.solver = solver
        self.recipe = recipe
        self.stage = recipe.stage_at(0)[1]  # The one that the step is compiled for.
        self.built = True

    def totals(self, examples: Examples, settings: Any, kept: Kept) -> Tensor:
        """The sum of `tally` over every answer that these examples, of that table, ask for."""
        raise NotImplementedError

    def keep(self, kept: Kept) -> None:
        """Take back what `totals` has put in `kept`, for the examples of all replicas."""

    @property
    def answer_kinds(self) -> tuple[str, ...]:
        return self.solver.task.answer_kinds

    def inputs_of(self, examples: Examples) -> dict[str, Tensor]:
        """What the network is given. The answers stay with the trainer."""
        return {field: examples[field] for field in self.solver.task.input_fields}

    def kinds_of(self, examples: Examples) -> Tensor:
        """[batch, *positions, kinds]: one-hot, and zeros for padding."""
        return ops.one_hot(examples["kinds"], len(self.answer_kinds))

    def objective(self, batch: Mapping[str, Examples]) -> Objective:
        kept: Kept = {}
        totals = sum(
            self.totals(batch[key], self.stage.examples[key], kept) for key in sorted(batch)
        )
        losses, wrong, answers = ops.unstack(totals)
        terms = ops.sum(answers)
        loss = ops.sum(losses) / terms
        # A head that serves two operands shows as one kind of node that will not learn.
        by_kind = ops.unstack(ops.divide_no_nan(losses, answers))
        logs = {f"loss_{kind}": x for kind, x in zip(self.answer_kinds, by_kind, strict=True)}
        logs = {"loss": loss, "error_rate": ops.sum(wrong) / terms, **logs}
        return Objective(loss, terms, logs, kept)

    def make_train_function(self, force: bool = False) -> None:
        """Under TensorFlow, Keras would trace one step for all shapes, with none of them known."""
        if JAX:
            super().make_train_function(force)
        elif force or not self.train_function:
            # XLA cannot compile a step that spans replicas, but it can each one's own part.
            self._compiled_gradients = compile_function(self._tensorflow_gradients, self)
            step = tf.function(self.train_step, jit_compile=self.jit_compile, autograph=False)
            if (strategy := self.distribute_strategy).num_replicas_in_sync > 1:

                def on_each_replica(data: Any) -> Logs:
                    return strategy.experimental_local_results(
                        strategy.run(self.train_step, (data,))
                    )[0]

                step = tf.function(on_each_replica, autograph=False)
            self.train_function = lambda batches: step(next(batches))

    def train_step(self, *arguments: Any) -> Any:
        return self._jax_step(*arguments) if JAX else self._tensorflow_step(*arguments)

    def _tensorflow_step(self, data: Any) -> Logs:
        batch, _, _ = keras.utils.unpack_x_y_sample_weight(data)
        replica = tf.distribute.get_replica_context()
        if replica.num_replicas_in_sync == 1:
            gradients, objective = self._tensorflow_gradients(batch)
            logs, kept = objective.logs, objective.kept
        else:  # Keras sums the replicas' gradients, and their shards may differ in padding.
            gradients, objective = self._compiled_gradients(batch)
            share = objective.terms / replica.all_reduce("SUM", objective.terms)
            gradients = [share * gradient for gradient in gradients]
            logs = replica.all_reduce("SUM", {k: share * v for k, v in objective.logs.items()})
            kept = replica.all_gather(objective.kept, axis=0) if objective.kept else {}
        self.keep(kept)
        self.optimizer.apply(gradients, self.trainable_variables)
        return logs

    def _tensorflow_gradients(self, batch: Any) -> tuple[list[Tensor], Objective]:
        with tf.GradientTape() as tape:
            objective = self.objective(batch)
        variables = self.trainable_variables
        gradients = tape.gradient(objective.loss, variables)
        return [
            ops.zeros(variable.shape) if gradient is None else tf.convert_to_tensor(gradient)
            for gradient, variable in zip(gradients, variables, strict=True)
        ], objective

    def _jax_step(self, state: Any, data: Any) -> tuple[Logs, Any]:
        batch, _, _ = keras.utils.unpack_x_y_sample_weight(data)
        trainable, fixed, optimizer, metrics = state

        def loss_and_rest(trainable: list[Tensor]) -> tuple[Tensor, Any]:
            variables = [*self.trainable_variables, *self.non_trainable_variables]
            values = list(zip(variables, [*trainable, *fixed], strict=True))
            with keras.StatelessScope(values) as scope:
                objective = self.objective(batch)
                self.keep(objective.kept)
            pools = [scope.get_current_value(v) for v in self.non_trainable_variables]
            return objective.loss, (objective.logs, pools)

        gradients, (logs, fixed) = jax.grad(loss_and_rest, has_aux=True)(trainable)
        trainable, optimizer = self.optimizer.stateless_apply(optimizer, gradients, trainable)
        return logs, (trainable, fixed, optimizer, metrics)


def tally(losses: Tensor, wrong: Tensor, kinds: Tensor) -> Tensor:
    """[3, kinds]: the sums of loss, wrong answers and answers."""
    scores = ops.stack([losses, ops.cast(wrong, losses.dtype), ops.ones_like(losses)])
    return ops.matmul(ops.reshape(scores, (3, -1)), ops.reshape(kinds, (-1, kinds.shape[-1])))
