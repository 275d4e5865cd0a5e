"""What differs between JAX and TensorFlow on one device. Importing this imports Keras."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias, TypeVar

import keras
from keras import ops

Tensor: TypeAlias = Any
Logs = dict[str, Tensor]
Carry = TypeVar("Carry")

JAX = keras.backend.backend() == "jax"
if JAX:
    import jax
else:
    import tensorflow as tf


def bounded_loop(
    body: Callable[[Tensor, Carry], Carry], carry: Carry, count: Tensor, bound: int
) -> Carry:
    """Run `body` `count` times, differentiably. `count` is a tensor, at most `bound`."""
    if bound == 1:
        return body(0, carry)
    if JAX:  # JAX cannot differentiate a while loop.
        return jax.lax.fori_loop(
            0, bound, lambda i, old: jax.lax.cond(i < count, body, lambda _, x: x, i, old), carry
        )
    # TensorFlow's XLA differentiates only a while loop with a stated maximum.
    return tf.while_loop(
        lambda i, _: i < count,
        lambda i, old: (i + 1, body(i, old)),
        (0, carry),
        maximum_iterations=bound,
    )[1]


def uniform(shape: Any, seed: Tensor, stream: int) -> Tensor:
    """Draws from [0, 1) that follow from an integer tensor, which `keras.random` cannot take."""
    if JAX:
        return jax.random.uniform(jax.random.fold_in(jax.random.key(seed), stream), shape)
    return tf.random.stateless_uniform(shape, [seed, stream])


def compile_function(function: Callable[..., Any], layer: keras.Layer) -> Callable[..., Any]:
    """Compile with XLA a `function` of arrays that reads the current weights of `layer`."""
    if not JAX:
        return tf.function(function, jit_compile=True, autograph=False)
    variables = layer.variables

    @jax.jit
    def stateless(weights: list[Tensor], *arguments: Any) -> Any:
        with keras.StatelessScope(list(zip(variables, weights, strict=True))):
            return function(*arguments)

    return lambda *arguments: stateless([v.value for v in variables], *arguments)


def devices() -> list[str]:
    """The devices that the backend sees, the one it computes on first."""
    if JAX:
        return [f"{device.platform}:{device.id} ({device.device_kind})" for device in jax.devices()]
    found = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return [device.name.removeprefix("/device:").lower() for device in found]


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
