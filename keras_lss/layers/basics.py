"""The small pieces that layers are made of."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_lss.errors import InputError
from keras_lss.runtime.backend import Nest, Tensor, known_values, uniform

Shape = tuple[Any, ...]  # As `build` gets it: a side that is not known yet is `None`.

NORM_EPSILON = 1e-6
QUERY_CHUNK = 128

# Streams of one seed. Those below these serve dropout on the residual stream.
EMBEDDING_SITE, NOISE_SITE, SAMPLING_SITES = 10_000, 10_001, 30_000

serializable = keras.saving.register_keras_serializable(package="keras_lss")
_BLANK = ContextVar("blank_weights", default=False)


class Hooks:
    """Named points inside an iteration, at which an activation can be read or replaced.

    `x = hooks("name", x)` hands `x` to the function of that name, if there is one.
    """

    def __init__(
        self, functions: Mapping[str, Callable[[Tensor], Tensor]], suffix: str = ""
    ) -> None:
        self._functions = functions
        self._suffix = suffix

    def __call__(self, name: str, x: Tensor) -> Tensor:
        return self._functions[name + self._suffix](x) if name in self else x

    def __contains__(self, name: str) -> bool:
        return name + self._suffix in self._functions

    def of_layer(self, index: int) -> "Hooks":
        """Here `attention` means `attention_0`, say."""
        return Hooks(self._functions, f"_{index}")


NO_HOOKS = Hooks({})


@contextmanager
def blank_weights() -> Iterator[None]:
    """Build with zeros, for weights about to be loaded: JAX takes seconds to draw random ones."""
    token = _BLANK.set(True)
    try:
        yield
    finally:
        _BLANK.reset(token)


def normal(stddev: float) -> keras.initializers.Initializer:
    if _BLANK.get():
        return keras.initializers.Zeros()
    return keras.initializers.RandomNormal(stddev=stddev)


def times_matrix(x: Tensor, matrix: Tensor) -> Tensor:
    """x @ matrix, in two dimensions: with more, XLA's gradient on a CPU copies a transpose."""
    rows, columns = matrix.shape
    product = ops.matmul(ops.reshape(x, (-1, rows)), matrix)
    return ops.reshape(product, (*ops.shape(x)[:-1], columns))


class Dense(keras.layers.Dense):
    def call(self, inputs: Tensor) -> Tensor:
        return times_matrix(inputs, self.kernel)


def linear(
    input_dim: int,
    output_dim: int,
    name: str,
    gain: float = 1.0,
    dtype: keras.DTypePolicy | str | None = None,
) -> keras.layers.Dense:
    """A built, bias-free `Dense`: Muon would take a bias, and miss a 3-D kernel."""
    initializer = normal(gain / input_dim**0.5)
    layer = Dense(
        output_dim, use_bias=False, kernel_initializer=initializer, name=name, dtype=dtype
    )
    layer.build((None, input_dim))
    return layer


def torch_linear(
    input_dim: int, output_dim: int, name: str, dtype: keras.DTypePolicy
) -> keras.layers.Dense:
    """A built `Dense` with a bias, which starts as PyTorch's `Linear` does."""
    limit = input_dim**-0.5
    kernel, bias = (keras.initializers.RandomUniform(-limit, limit) for _ in range(2))
    layer = keras.layers.Dense(
        output_dim, kernel_initializer=kernel, bias_initializer=bias, name=name, dtype=dtype
    )
    layer.build((None, input_dim))
    return layer


def layer_norm(width: int, dtype: keras.DTypePolicy) -> keras.layers.LayerNormalization:
    """A built LayerNorm, with PyTorch's epsilon."""
    layer = keras.layers.LayerNormalization(epsilon=1e-5, dtype=dtype)
    layer.build((None, None, width))
    return layer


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
    masked = ops.where(allowed, ops.cast(logits, "float32"), -1e9)
    return ops.cast(ops.softmax(masked), logits.dtype)


def dropout(x: Tensor, rate: float, seed: Tensor | None, site: int) -> Tensor:
    """Seeded from the batch: Keras's generator cannot run in a JAX loop, and is not resumed."""
    if seed is None or not rate:
        return x
    return ops.where(uniform(ops.shape(x), seed, site) < rate, 0, x / (1 - rate))


def where_rows(flags: Tensor, chosen: Nest, other: Nest) -> Nest:
    """`chosen` for the examples where `flags` [batch] holds. Both may be nests of tensors."""

    def pick(first: Tensor, second: Tensor) -> Tensor:
        return ops.where(for_each_position(flags, first), first, second)

    return keras.tree.map_structure(pick, chosen, other)


def for_each_position(x: Tensor, like: Tensor) -> Tensor:
    """[batch] -> [batch, 1, …], with as many axes as `like`."""
    return ops.reshape(x, (-1, *[1] * (len(like.shape) - 1)))


def silu(x: Tensor) -> Tensor:
    """In place of `ops.silu`: TensorFlow never frees a graph that holds its own."""
    return x * ops.sigmoid(x)


def straight_through_round(x: Tensor, share: Tensor) -> Tensor:
    """This share of the way to the nearest whole number. The gradient ignores the move."""
    return x + ops.stop_gradient(share * (ops.round(x) - x))


def at_places(x: Tensor, places: Tensor) -> Tensor:
    """[batch, length, width] and [batch, …] -> [batch, …, width]."""
    batch, length, width = ops.shape(x)
    firsts = for_each_position(length * ops.arange(batch), places)
    return ops.take(ops.reshape(x, (-1, width)), firsts + places, axis=0)


def everywhere(flags: Tensor) -> Tensor:
    """[batch, …] -> [batch]."""
    return ops.all(flags, axis=tuple(range(1, len(flags.shape))))


def rms_norm(x: Tensor) -> Tensor:
    """No learned scale: a projection always follows, and can absorb it."""
    return x * ops.rsqrt(ops.mean(ops.square(x), axis=-1, keepdims=True) + NORM_EPSILON)


def embedding_table(layer: keras.layers.Layer, name: str, rows: int, dim: int) -> keras.Variable:
    """A weight of `layer`. Muon leaves to Adam whatever has "embedding" in its name."""
    mixed = layer.compute_dtype != "float32"  # An anchor's is also read outside of its `call`.
    return layer.add_weight((rows, dim), normal(0.5), name=f"{name}_embedding", autocast=mixed)


def embed(table: keras.Variable, rows: Tensor) -> Tensor:
    """Look up by one-hot product: for tables this small, its gradient beats a scatter's.

    A row outside the table gives zeros, so public layers check their rows with `nan_outside`.
    """
    return times_matrix(ops.one_hot(rows, table.shape[0], dtype=table.dtype), table)


def nan_outside(indices: Tensor, low: int, high: int, what: str, dtype: str) -> Tensor:
    """0 where low ≤ index ≤ high, to be added to a result.

    Elsewhere it raises `InputError` if the indices are known. Compiled code cannot raise,
    and gets NaN.
    """
    known = known_values(indices)
    if known is not None and (outside := known[(known < low) | (known > high)]).size:
        raise InputError(f"{what} must be from {low} to {high:,}, not {outside[0]:,}")
    return ops.cast(ops.where((indices < low) | (indices > high), float("nan"), 0.0), dtype)


@serializable
class SwiGLU(keras.layers.Layer):
    """The gated MLP:  down(silu(gate(x)) · up(x)).  Its products suit modular arithmetic."""

    def __init__(self, mlp_dim: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.mlp_dim = mlp_dim

    def build(self, x_shape: Shape) -> None:
        self.gate = linear(x_shape[-1], self.mlp_dim, "gate")
        self.up = linear(x_shape[-1], self.mlp_dim, "up")
        self.down = linear(self.mlp_dim, x_shape[-1], "down", gain=0.5)

    def call(self, x: Tensor) -> Tensor:
        return self.down(self.neurons(x))

    def neurons(self, x: Tensor) -> Tensor:
        return silu(self.gate(x)) * self.up(x)


def through_mlps(mlps: Sequence[SwiGLU], hidden: Tensor, hooks: Hooks = NO_HOOKS) -> Tensor:
    """h = h + MLP(norm(h)), for each in turn."""
    for index, mlp in enumerate(mlps):
        if (name := f"neurons_{index}") in hooks:
            update = mlp.down(hooks(name, mlp.neurons(rms_norm(hidden))))
        else:
            update = mlp(rms_norm(hidden))
        hidden = hooks(f"after_mlp_{index}", hidden + update)
    return hidden


def mlp_names(mlps: Sequence[SwiGLU]) -> list[str]:
    """The names that `through_mlps` hands to its hooks."""
    return [f"{stem}_{index}" for index in range(len(mlps)) for stem in ("neurons", "after_mlp")]


def value_output_maps(attention: keras.layers.Layer) -> list[np.ndarray]:
    """Each head's map from what it attends to, to what it writes: [width, width]."""
    values = np.split(attention.value.kernel.numpy(), attention.num_heads, axis=1)
    outputs = np.split(attention.mix.kernel.numpy(), attention.num_heads)
    return [value @ output for value, output in zip(values, outputs, strict=True)]
