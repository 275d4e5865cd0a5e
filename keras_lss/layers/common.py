"""The small pieces that the layers share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import keras
from keras import ops

from keras_lss.backend import Tensor
from keras_lss.backend.operations import uniform

Shape = tuple[Any, ...]

NORM_EPSILON = 1e-6
QUERY_CHUNK = 128

# Streams of one seed. Those below these serve dropout on the residual stream.
EMBEDDING_SITE, NOISE_SITE, ATTENTION_SITES = 10_000, 10_001, 20_000

_BLANK = ContextVar("blank_weights", default=False)


@contextmanager
def blank_weights() -> Iterator[None]:
    """Build with zeros, for weights about to be loaded: JAX takes seconds to draw random ones."""
    token = _BLANK.set(True)
    try:
        yield
    finally:
        _BLANK.reset(token)


def normal(stddev: float) -> keras.initializers.Initializer:
    return (
        keras.initializers.Zeros()
        if _BLANK.get()
        else keras.initializers.RandomNormal(stddev=stddev)
    )


def linear(
    input_dim: int, output_dim: int, name: str, gain: float = 1.0, dtype: Any = None
) -> keras.layers.Dense:
    """A built, bias-free `Dense`: Muon would take a bias, and miss a 3-D kernel."""
    initializer = normal(gain / input_dim**0.5)
    layer = keras.layers.Dense(
        output_dim, use_bias=False, kernel_initializer=initializer, name=name, dtype=dtype
    )
    layer.build((None, input_dim))
    return layer


def gelu_mlp(hidden_dim: int, mlp_dim: int, name: str) -> keras.Sequential:
    up, down = linear(hidden_dim, mlp_dim, "up"), linear(mlp_dim, hidden_dim, "down", gain=0.5)
    mlp = keras.Sequential([up, keras.layers.Activation("gelu"), down], name=name)
    mlp.build((None, None, hidden_dim))
    return mlp


def split_heads(x: Tensor, num_heads: int) -> Tensor:
    """[batch, length, width] -> [batch, heads, length, width / heads]."""
    batch, length, width = ops.shape(x)
    return ops.swapaxes(ops.reshape(x, (batch, length, num_heads, width // num_heads)), 1, 2)


def join_heads(x: Tensor) -> Tensor:
    batch, heads, length, width = ops.shape(x)
    return ops.reshape(ops.swapaxes(x, 1, 2), (batch, length, heads * width))


def in_chunks(attend: Callable[[Tensor], Tensor], query: Tensor) -> Tensor:
    """`attend(query)`, a few queries at a time, so that memory grows linearly with nodes.

    Both are [batch, heads, nodes, width].
    """
    batch, heads, nodes, width = ops.shape(query)
    if isinstance(nodes, int) and nodes <= QUERY_CHUNK:
        return attend(query)
    query = ops.pad(query, [[0, 0], [0, 0], [0, -nodes % QUERY_CHUNK], [0, 0]])
    chunks = ops.reshape(query, (batch, heads, -1, QUERY_CHUNK, width))
    found = ops.moveaxis(ops.map(attend, ops.moveaxis(chunks, 2, 0)), 0, 2)
    return ops.reshape(found, (batch, heads, -1, found.shape[-1]))[:, :, :nodes]


def softmax(logits: Tensor, allowed: Tensor) -> Tensor:
    """Over the allowed places of the last axis, in float32."""
    return ops.cast(
        ops.softmax(ops.where(allowed, ops.cast(logits, "float32"), -1e9)), logits.dtype
    )


def dropout(x: Tensor, rate: float, seed: Tensor | None, site: int) -> Tensor:
    """Seeded from the batch: Keras's generator cannot run in a JAX loop, and is not resumed."""
    if seed is None or not rate:
        return x
    return ops.where(uniform(ops.shape(x), seed, site) < rate, 0, x / (1 - rate))


def rms_norm(x: Tensor) -> Tensor:
    """No learned scale: a projection always follows, and can absorb it."""
    return x * ops.rsqrt(ops.mean(ops.square(x), axis=-1, keepdims=True) + NORM_EPSILON)


def embedding_table(layer: keras.layers.Layer, name: str, rows: int, dim: int) -> keras.Variable:
    """A weight of `layer`. Muon leaves to Adam whatever has "embedding" in its name."""
    return layer.add_weight((rows, dim), normal(0.5), name=f"{name}_embedding")


def embed(table: keras.Variable, rows: Tensor) -> Tensor:
    """Look up by one-hot product: for tables this small, its gradient beats a scatter's.

    A row outside the table gives zeros, so public layers check their rows with `nan_outside`.
    """
    return ops.matmul(ops.one_hot(rows, table.shape[0], dtype=table.dtype), table)
