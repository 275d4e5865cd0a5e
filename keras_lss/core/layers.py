"""The small pieces that the layers share."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import keras
from keras import ops

from keras_lss.errors import InputError
from keras_lss.runtime.backend import Tensor, known_values, uniform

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


# An index outside its table must never pass as zeros.
def nan_outside(indices: Tensor, low: int, high: int, what: str, dtype: str) -> Tensor:
    """0 where low ≤ index ≤ high, to be added to a result.

    Elsewhere it raises `InputError` if the indices are known. Compiled code cannot raise,
    and gets NaN.
    """
    known = known_values(indices)
    if known is not None and (outside := known[(known < low) | (known > high)]).size:
        raise InputError(f"{what} must be from {low} to {high:,}, not {outside[0]:,}")
    return ops.cast(ops.where((indices < low) | (indices > high), float("nan"), 0.0), dtype)


# Named points inside an iteration, at which an activation can be read or replaced.
class Hooks:
    """`x = hooks("name", x)` hands `x` to the function of that name, if there is one."""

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


def recording(names: Iterable[str], seen: dict[str, Tensor]) -> Hooks:
    """Hooks that put the activations of these names into `seen`."""
    return Hooks({name: partial(seen.setdefault, name) for name in names})


def attention_dropout(rate: float, seed: Tensor | None, layer: int) -> Hooks:
    site = ATTENTION_SITES + layer
    return Hooks({"attention": partial(dropout, rate=rate, seed=seed, site=site)})


# The few operations that a provable step is written in.
#
# The model runs them on tensors. The proof runs the very same step on numbers that carry a bound
# on their rounding error, so what is proved cannot drift from what solves.
class Operations:
    """Sums and elementwise products are written `+` and `*`."""

    def embed(self, table: keras.Variable, rows: Any) -> Any:
        """Row −1 is zeros."""
        return embed(table, rows)

    def linear(self, layer: keras.layers.Dense, x: Any) -> Any:
        return layer(x)

    def concatenate(self, parts: Sequence[Any]) -> Any:
        return ops.concatenate(list(parts), axis=-1)

    def shape(self, x: Any) -> tuple[Any, ...]:
        return ops.shape(x)

    def reshape(self, x: Any, shape: tuple[Any, ...]) -> Any:
        """The last axis must stay as it is."""
        return ops.reshape(x, shape)

    def rms_norm(self, x: Any) -> Any:
        return rms_norm(x)

    def silu(self, x: Any) -> Any:
        return ops.silu(x)

    def run(self, layer: keras.layers.Layer, *inputs: Any) -> Any:
        """Call a layer whose `call` is its `formula`."""
        return layer(*inputs)


TENSORS = Operations()


# The gated MLP:  down(silu(gate(x)) · up(x)).  Its products suit modular arithmetic.
@keras.saving.register_keras_serializable(package="keras_lss")
class SwiGLU(keras.layers.Layer):
    def __init__(self, mlp_dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.mlp_dim = mlp_dim

    def build(self, x_shape: Shape) -> None:
        self.gate = linear(x_shape[-1], self.mlp_dim, "gate")
        self.up = linear(x_shape[-1], self.mlp_dim, "up")
        self.down = linear(self.mlp_dim, x_shape[-1], "down", gain=0.5)

    def call(self, x: Tensor) -> Tensor:
        return self.formula(TENSORS, x)

    def formula(self, op: Operations, x: Any) -> Any:
        return op.linear(self.down, op.silu(op.linear(self.gate, x)) * op.linear(self.up, x))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"mlp_dim": self.mlp_dim}


def through_mlps(
    mlps: Sequence[SwiGLU], hidden: Any, hooks: Hooks = NO_HOOKS, op: Operations = TENSORS
) -> Any:
    """h = h + MLP(norm(h)), for each in turn."""
    shape = op.shape(hidden)
    hidden = op.reshape(hidden, (-1, shape[-1]))  # XLA's CPU kernels favour plain matrices.
    for index, mlp in enumerate(mlps):
        hidden = hidden + op.run(mlp, op.rms_norm(hidden))
        if (name := f"after_mlp_{index}") in hooks:
            hidden = op.reshape(hooks(name, op.reshape(hidden, shape)), (-1, shape[-1]))
    return op.reshape(hidden, shape)


# Mechanism 2's read-out: one linear head, shared by every node and iteration.
@keras.saving.register_keras_serializable(package="keras_lss")
class ValueHead(keras.layers.Layer):
    """hidden [batch, nodes, hidden_dim] -> logits [batch, nodes, modulus + 1].

    The last class is `empty`: the mask on a value that is not known yet.
    """

    def __init__(self, modulus: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.modulus = modulus

    def build(self, hidden_shape: Shape) -> None:
        self.read_out = linear(
            hidden_shape[-1], self.modulus + 1, "read_out", gain=0.1, dtype=self.dtype_policy
        )

    def call(self, hidden: Tensor) -> Tensor:
        return self.formula(TENSORS, hidden)

    def formula(self, op: Operations, hidden: Any) -> Any:
        return op.linear(self.read_out, op.rms_norm(hidden))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"modulus": self.modulus}
