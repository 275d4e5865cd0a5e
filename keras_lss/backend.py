"""Everything that differs between JAX and TensorFlow. Importing this imports Keras."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, TypeAlias, TypeVar

import keras
from keras import ops

Tensor: TypeAlias = Any
Logs = dict[str, Tensor]
Carry = TypeVar("Carry")

_JAX = keras.backend.backend() == "jax"
if _JAX:
    import jax
else:
    import tensorflow as tf


def bounded_loop(
    body: Callable[[Tensor, Carry], Carry], carry: Carry, count: Tensor, bound: int
) -> Carry:
    """Run `body` `count` times, differentiably. `count` is a tensor, at most `bound`."""
    if bound == 1:
        return body(0, carry)
    if _JAX:  # JAX cannot differentiate a while loop.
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


def compile_function(function: Callable[..., Any], layer: keras.Layer) -> Callable[..., Any]:
    """Compile with XLA a `function` of arrays that reads the current weights of `layer`."""
    if not _JAX:
        return tf.function(function, jit_compile=True, autograph=False)

    @jax.jit
    def stateless(weights: list[Tensor], *arguments: Any) -> Any:
        with keras.StatelessScope(list(zip(layer.variables, weights, strict=True))):
            return function(*arguments)

    return lambda *arguments: stateless([v.value for v in layer.variables], *arguments)


def as_dataset(batches: Iterator[Any]) -> Any:
    """Batches of one shape, for `fit`. Keras would hide the batch size from TensorFlow."""
    if _JAX:
        return ((batch,) for batch in batches)
    first = next(batches)
    signature = keras.tree.map_structure(tf.TensorSpec.from_tensor, _tensors(first))
    return tf.data.Dataset.from_generator(
        lambda: ((batch,) for batch in chain([first], batches)), output_signature=(signature,)
    )


def _tensors(arrays: Any) -> Any:
    return keras.tree.map_structure(ops.convert_to_tensor, arrays)


def devices() -> list[str]:
    """The devices that the backend sees, the one it computes on first."""
    if _JAX:
        return [f"{device.platform}:{device.id} ({device.device_kind})" for device in jax.devices()]
    found = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return [device.name.removeprefix("/device:").lower() for device in found]


class ObjectiveModel(keras.Model):
    """A model whose `train_step` minimises `objective`, which is written once for both."""

    def objective(self, batch: Any) -> tuple[Tensor, Logs]:
        raise NotImplementedError

    def train_step(self, *arguments: Any) -> Any:
        return self._jax_step(*arguments) if _JAX else self._tensorflow_step(*arguments)

    def _tensorflow_step(self, data: Any) -> Logs:
        batch, _, _ = keras.utils.unpack_x_y_sample_weight(data)
        with tf.GradientTape() as tape:
            loss, logs = self.objective(batch)
        self.optimizer.apply(
            tape.gradient(loss, self.trainable_variables), self.trainable_variables
        )
        return logs

    def _jax_step(self, state: Any, data: Any) -> tuple[Logs, Any]:
        batch, _, _ = keras.utils.unpack_x_y_sample_weight(data)
        trainable, fixed, optimizer, metrics = state

        def objective(trainable: list[Tensor]) -> tuple[Tensor, Logs]:
            variables = [*self.trainable_variables, *self.non_trainable_variables]
            with keras.StatelessScope(list(zip(variables, [*trainable, *fixed], strict=True))):
                return self.objective(batch)

        gradients, logs = jax.grad(objective, has_aux=True)(trainable)
        trainable, optimizer = self.optimizer.stateless_apply(optimizer, gradients, trainable)
        return logs, (trainable, fixed, optimizer, metrics)
