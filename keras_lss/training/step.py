"""One training step, written once for both backends."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_lss.runtime.backend import JAX, Tensor, compile_function

if JAX:
    import jax
else:
    import tensorflow as tf

Logs = dict[str, Tensor]


class Objective(NamedTuple):
    loss: Tensor  # A mean,
    terms: Tensor  # over this many terms.
    logs: Logs


class ObjectiveModel(keras.Model):
    """A model whose `train_step` minimises `objective`, which is written once for both."""

    def objective(self, batch: Any) -> Objective:
        raise NotImplementedError

    def train_step(self, *arguments: Any) -> Any:
        return self._jax_step(*arguments) if JAX else self._tensorflow_step(*arguments)

    def _tensorflow_step(self, data: Any) -> Logs:
        batch, _, _ = keras.utils.unpack_x_y_sample_weight(data)
        replica = tf.distribute.get_replica_context()
        if replica.num_replicas_in_sync == 1:
            gradients, objective = self._tensorflow_gradients(batch)
            logs = objective.logs
        else:  # Keras sums the replicas' gradients, and their shards may differ in padding.
            gradients, objective = self._compiled_gradients(batch)
            share = objective.terms / replica.all_reduce("SUM", objective.terms)
            gradients = [share * gradient for gradient in gradients]
            logs = replica.all_reduce("SUM", {k: share * v for k, v in objective.logs.items()})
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

    @cached_property
    def _compiled_gradients(self) -> Callable[..., Any]:
        """XLA cannot compile a step that spans replicas, but it can each one's own part."""
        return compile_function(self._tensorflow_gradients, self)

    def _jax_step(self, state: Any, data: Any) -> tuple[Logs, Any]:
        batch, _, _ = keras.utils.unpack_x_y_sample_weight(data)
        trainable, fixed, optimizer, metrics = state

        def loss_and_logs(trainable: list[Tensor]) -> tuple[Tensor, Logs]:
            variables = [*self.trainable_variables, *self.non_trainable_variables]
            with keras.StatelessScope(list(zip(variables, [*trainable, *fixed], strict=True))):
                objective = self.objective(batch)
            return objective.loss, objective.logs

        gradients, logs = jax.grad(loss_and_logs, has_aux=True)(trainable)
        trainable, optimizer = self.optimizer.stateless_apply(optimizer, gradients, trainable)
        return logs, (trainable, fixed, optimizer, metrics)
