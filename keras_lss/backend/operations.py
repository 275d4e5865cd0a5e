"""The operations that `keras.ops` lacks."""

from collections.abc import Callable
from typing import Any, TypeVar

import keras
import numpy as np

from keras_lss.backend import JAX, Tensor

if JAX:
    import jax
else:
    import tensorflow as tf

Carry = TypeVar("Carry")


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


def while_loop(
    condition: Callable[[Carry], Tensor], body: Callable[[Carry], Carry], carry: Carry
) -> Carry:
    """Unlike Keras's, it takes any nest, and sizes that are unknown until an export is called."""
    if JAX:
        return jax.lax.while_loop(condition, body, carry)

    def in_shape(old: Carry) -> list[Carry]:
        return [tf.nest.map_structure(lambda a, b: tf.ensure_shape(a, b.shape), body(old), old)]

    return tf.while_loop(condition, in_shape, [carry])[0]


def uniform(shape: Any, seed: Tensor, stream: int = 0) -> Tensor:
    """Draws from [0, 1) that follow from an integer tensor, which `keras.random` cannot take.

    With one seed, each `stream` gives other draws.
    """
    if JAX:
        return jax.random.uniform(jax.random.fold_in(jax.random.key(seed), stream), shape)
    return tf.random.stateless_uniform(shape, [seed, stream])


def known_values(x: Tensor) -> np.ndarray | None:
    """`x` as an array, or `None` while it is being traced or compiled."""
    if JAX:
        traced = isinstance(x, jax.core.Tracer)
    else:
        traced = tf.is_tensor(x) and not tf.executing_eagerly()
    return None if traced or isinstance(x, keras.KerasTensor) else np.asarray(x)
