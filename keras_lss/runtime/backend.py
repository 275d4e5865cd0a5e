"""What differs between JAX and TensorFlow. Importing this imports Keras."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache, reduce
from typing import Any, TypeAlias, TypeVar

import keras
import numpy as np

Tensor: TypeAlias = Any  # An array of NumPy or of the backend.
Nest = TypeVar("Nest")  # Tensors, in any tuples, lists and dicts.

JAX = keras.backend.backend() == "jax"


# The devices that the backend computes on.
if JAX:
    import jax
else:
    import tensorflow as tf

# TensorFlow has no public way to ask.
_ASSUMED_GPU_BYTES = 8 * 2**30


def devices() -> list[str]:
    """Those that the backend sees, the one it computes on first."""
    if JAX:
        return [f"{device.platform}:{device.id} ({device.device_kind})" for device in jax.devices()]
    found = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return [device.name.removeprefix("/device:").lower() for device in found]


def accelerator_bytes() -> int | None:
    """The memory of the accelerator in use; `None` on a CPU."""
    if not JAX:
        return _ASSUMED_GPU_BYTES if tf.config.list_logical_devices("GPU") else None
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        return None
    return (device.memory_stats() or {}).get("bytes_limit", _ASSUMED_GPU_BYTES)


# The operations that `keras.ops` lacks.


def bounded_loop(
    body: Callable[[Tensor, Nest], Nest], carry: Nest, count: Tensor, bound: int
) -> Nest:
    """Run `body` `count` times, differentiably. `count` is at most `bound`, and may be a tensor."""
    known = isinstance(count, int)
    if bound == 1 or (known and count <= 2):  # A loop would copy all that the gradient needs.
        return reduce(lambda old, index: body(index, old), range(count if known else 1), carry)
    if JAX and known:
        return jax.lax.fori_loop(0, count, body, carry)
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
    condition: Callable[[Nest], Tensor], body: Callable[[Nest], Nest], carry: Nest
) -> Nest:
    """Unlike Keras's, it takes any nest, and sizes that are unknown until an export is called."""
    if JAX:
        return jax.lax.while_loop(condition, body, carry)

    def in_shape(old: Nest) -> list[Nest]:
        return [tf.nest.map_structure(lambda a, b: tf.ensure_shape(a, b.shape), body(old), old)]

    return tf.while_loop(condition, in_shape, [carry])[0]


def uniform(shape: Tensor, seed: Tensor, stream: int = 0) -> Tensor:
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


# Compile functions that read a model's weights.


def with_values(
    variables: Sequence[keras.Variable], values: Sequence[Tensor], function: Callable[[], Nest]
) -> tuple[Nest, list[Tensor]]:
    """Call `function` as if the variables held these values. Also returns what it left in them."""
    with keras.StatelessScope(list(zip(variables, values, strict=True))) as scope:
        result = function()
    return result, [scope.get_current_value(variable) for variable in variables]


def as_if(
    model: keras.Model, function: Callable[[], Nest], values: list[Tensor] | None = None
) -> tuple[Nest, list[Tensor], list[Tensor]]:
    """Call `function` with these values, or their own, in the model's changing variables.

    The variables stay as they are, since a compiled loop cannot assign. It also returns their new
    values, and the losses that layers added, such as an activity penalty.
    """
    changing = model.changing_variables
    pairs = [(variable, variable.value) for variable in (*model.trainable_variables, *changing)]
    pairs += zip(changing, values or (), strict=False)
    with keras.StatelessScope(pairs, collect_losses=True) as scope:
        result = function()
    return result, [scope.get_current_value(variable) for variable in changing], scope.losses


def compile_function(function: Callable[..., Nest], layer: keras.Layer) -> Callable[..., Nest]:
    """Compile with XLA a `function` of arrays that reads the current weights of `layer`."""
    if not JAX:
        return tf.function(function, jit_compile=True, autograph=False)
    variables = layer.variables

    @jax.jit
    def stateless(weights: list[Tensor], *arguments: Tensor) -> Nest:
        return with_values(variables, weights, lambda: function(*arguments))[0]

    return lambda *arguments: stateless([v.value for v in variables], *arguments)


class CompiledFunctions:
    """A model's compiled functions. They are dropped when a layer or a method is replaced."""

    def __init__(self, model: keras.Layer) -> None:
        self._model = model
        self._functions: dict[Hashable, Callable[..., Tensor]] = {}
        self._code: list[object] = []

    def get(self, key: Hashable, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        if (code := list(code_of(self._model))) != self._code:
            self._functions, self._code = {}, code
        if key not in self._functions:
            self._functions[key] = compile_function(function, self._model)
        return self._functions[key]


def attributes(
    layer: keras.Layer, path: str = "", above: tuple[int, ...] = ()
) -> Iterator[tuple[str, object]]:
    """All that `layer` and the layers inside it hold, each with its path, such as `mlps/0/up`."""
    held = {name: item for name, item in vars(layer).items() if not _is_bookkeeping(name)}
    if isinstance(layer, keras.Sequential | keras.Function):
        held = {"layers": layer.layers}
    for name, attribute in held.items():
        items = {name: attribute}
        if isinstance(attribute, list | tuple | dict):
            pairs = attribute.items() if isinstance(attribute, dict) else enumerate(attribute)
            items = {f"{name}/{key}": item for key, item in pairs}
        for key, item in items.items():
            yield path + key, item
            if isinstance(item, keras.Layer) and id(item) not in above:
                yield from attributes(item, f"{path}{key}/", (*above, id(layer)))


def _is_bookkeeping(name: str) -> bool:
    """Keras keeps private lists of a layer's parts. A user's private attributes do count."""
    return name.startswith(("_self_", "_compile")) or name in _of_any_model()


@cache
def _of_any_model() -> set[str]:
    return set(vars(keras.Model(name="blank")))


def layers_in(layer: keras.Layer) -> list[keras.Layer]:
    """`layer`, and each layer inside it."""
    inside = (item for _, item in attributes(layer) if isinstance(item, keras.Layer))
    return list({id(item): item for item in (layer, *inside)}.values())


def custom_objects(model: keras.Model) -> dict[str, type]:
    """The classes of a model's layers and rule, by the names under which Keras saves them."""
    return {
        keras.saving.get_registered_name(type(x)): type(x)
        for x in (*layers_in(model), model.stopping)
    }


def code_of(layer: keras.Layer) -> Iterator[object]:
    """The layers inside `layer`, and the functions and parts that they hold."""
    yield from (type(each).call for each in layers_in(layer))
    for path, item in attributes(layer):
        if callable(item) and not path.endswith("_function"):  # Keras's own compiled steps.
            yield item
