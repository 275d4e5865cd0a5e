"""Compile functions that read a model's weights."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

import keras

from keras_lss.backend import JAX, Tensor

if JAX:
    import jax
else:
    import tensorflow as tf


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


class CompiledFunctions:
    """A model's compiled functions. They are dropped when a layer or a method is replaced."""

    def __init__(self, model: keras.Layer) -> None:
        self._model = model
        self._functions: dict[Hashable, Callable[..., Any]] = {}
        self._code: list[object] = []

    def get(self, key: Hashable, function: Callable[..., Any]) -> Callable[..., Any]:
        if (code := list(_code_of(self._model, set()))) != self._code:
            self._functions, self._code = {}, code
        if key not in self._functions:
            self._functions[key] = compile_function(function, self._model)
        return self._functions[key]


def _code_of(layer: keras.Layer, seen: set[int]) -> Iterator[object]:
    """The layers inside `layer`, and the functions and parts that they hold."""
    seen.add(id(layer))
    yield type(layer).call
    for name, attribute in list(vars(layer).items()):
        if name.startswith("_"):
            continue
        for item in attribute if isinstance(attribute, list) else [attribute]:
            if callable(item):
                yield item
            if isinstance(item, keras.Layer) and id(item) not in seen:
                yield from _code_of(item, seen)
