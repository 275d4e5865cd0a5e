"""Look at what `fit`, `evaluate` and `predict` are given, before Keras takes over.

An error inside a compiled step is hard to read, and under JAX it leaves a model without weights.
"""

from collections.abc import Mapping
from itertools import chain
from types import GeneratorType

import keras
import numpy as np

from keras_lss.errors import InputError, refusing
from keras_lss.runtime.backend import Tensor
from keras_lss.tasks.base import ABSENT


def is_stream(x: object) -> bool:
    """Whether it yields batches, as a `tf.data.Dataset` does."""
    return isinstance(x, keras.utils.PyDataset | GeneratorType) or hasattr(x, "element_spec")


def first_batch(stream: Tensor) -> tuple[Tensor, Tensor | None]:
    """The stream, with nothing used up, and its first batch if one can be had."""
    if isinstance(stream, keras.utils.PyDataset):
        return stream, stream[0]
    if not isinstance(stream, GeneratorType):
        batches = stream.as_numpy_iterator() if hasattr(stream, "as_numpy_iterator") else iter(())
        return stream, next(batches, None)
    if (first := next(stream, None)) is None:
        raise InputError("the generator yields no batch")
    return (batch for batch in chain([first], stream)), first


def as_arrays(name: str, given: Tensor) -> Tensor:
    """Nested lists of numbers become an array, and the entries of a dict or a tuple each do."""
    if given is None:
        raise InputError(f"{name} is missing")
    if isinstance(given, Mapping):
        return {key: as_arrays(f"{name}[{key!r}]", each) for key, each in given.items()}
    if isinstance(given, tuple):
        return tuple(as_arrays(f"{name}[{index}]", each) for index, each in enumerate(given))
    with refusing(f"{name} is ragged; pad its examples to one shape with -1", ValueError):
        array = np.asarray(given)
    if array.dtype.kind not in "biuf" or not array.ndim or not array.size:
        raise InputError(f"{name} should hold examples as numbers, not {given!r:.60}")
    for place in np.argwhere(~np.isfinite(array))[:1] if array.dtype.kind == "f" else ():
        raise InputError(f"{name}{place.tolist()} is {array[*place]}")
    return array


def rows(arrays: Tensor, count: int | None) -> Tensor:
    return keras.tree.map_structure(lambda array: array[:count], arrays)


def count_examples(*arrays: Tensor) -> int:
    counts = {len(array) for array in keras.tree.flatten(arrays)}
    if len(counts) > 1:
        raise InputError(f"the arrays differ in their counts of examples: {sorted(counts)}")
    return counts.pop()


def check_symbols(name: str, array: np.ndarray, count: int, of: str) -> None:
    """Each entry must be a whole number under `count`, or −1."""
    for place in np.argwhere((array < ABSENT) | (array >= count) | (array % 1 != 0))[:1]:
        raise InputError(
            f"{name}{place.tolist()} is {array[*place]}, but {of} takes whole numbers from 0 to "
            f"{count - 1}, or -1 for none"
        )


def check_targets(y: Mapping[str, np.ndarray], shape: tuple[int, ...], symbols: int) -> None:
    """`shape` is that of the answers."""
    if "values" not in y:
        raise InputError(f'y is an array, or a dict with "values", not one with {", ".join(y)}')
    for key in y.keys() & {"values", "depths"}:
        if y[key].shape != shape:
            raise InputError(
                f"y has {key} of the shape {y[key].shape}, but x calls for {shape}: one for each "
                "position, with -1 for any that is not scored"
            )
    check_symbols("y", y["values"], symbols, "the head")
    if (y["values"] == ABSENT).all():
        raise InputError("no answer is scored: y is all -1")
