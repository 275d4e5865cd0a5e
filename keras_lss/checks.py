"""Check a model's parts, and the data that it is given, before Keras takes over.

An error inside a compiled step is hard to read, and under JAX it leaves a model without weights.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from itertools import chain
from operator import itemgetter
from types import GeneratorType

import keras
import numpy as np
from keras import ops

from keras_lss import loop, padding
from keras_lss.errors import InputError, refusing, users_code
from keras_lss.layers.basics import NO_HOOKS
from keras_lss.runtime.backend import Tensor
from keras_lss.stopping import Iteration
from keras_lss.tasks.base import ABSENT

_CHUNK = 256  # Examples that are embedded at a time.


def is_stream(x: object) -> bool:
    """Whether it yields batches, as a `tf.data.Dataset` does."""
    return isinstance(x, keras.utils.PyDataset | GeneratorType) or hasattr(x, "element_spec")


def first_batch(stream: Tensor) -> tuple[Tensor, Tensor | None]:
    """The stream, with nothing used up, and its first batch if one can be had."""
    if isinstance(stream, keras.utils.PyDataset):
        return stream, stream[0]
    is_generator = isinstance(stream, GeneratorType)
    if not (is_generator or hasattr(stream, "as_numpy_iterator")):
        return stream, None
    if (first := next(stream if is_generator else stream.as_numpy_iterator(), None)) is None:
        raise InputError(f"the {'generator' if is_generator else 'data set'} yields no batch")
    return (batch for batch in chain([first], stream)) if is_generator else stream, first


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
        raise InputError("no answer is scored: y is missing, or all -1")


def as_tensors(x: Tensor) -> Tensor:
    """With 32 bits, under either backend."""

    def one(array: Tensor) -> Tensor:
        kinds = {"int": "int32", "uin": "int32", "flo": "float32"}
        kind = keras.backend.standardize_dtype(array.dtype)[:3]
        return ops.cast(array, kinds.get(kind, array.dtype))

    return keras.tree.map_structure(one, x)


def check_inputs(model: keras.Model, x: Tensor) -> np.ndarray:
    """Returns where the first example is no padding."""
    found, built = (keras.tree.map_structure(np.ndim, each) for each in (x, model.sample))
    built = tuple(built) if isinstance(built, list) else built  # As a saved model holds it.
    if model.sample is not None and found != built:
        raise InputError(f"x has {found} axes, and the model was built for {built}")
    with users_code("x does not suit the embedding"):
        return np.asarray(model.encode(as_tensors(rows(x, 1))).present)


def leaking_padding(model: keras.Model, x: Tensor) -> np.ndarray | None:
    """Where `x` is no padding, if the model lets that padding move an answer; else `None`.

    That is so of a layer that mixes positions by `keras.ops`, and takes no mask.
    """
    if model.spec or all(hasattr(p, "handles_padding") for p in (model.embedding, model.block)):
        return None
    chunks = range(0, count_examples(x), _CHUNK)
    parts = (keras.tree.map_structure(itemgetter(slice(at, at + _CHUNK)), x) for at in chunks)
    present = np.concatenate([model.encode(as_tensors(part)).present for part in parts])
    counts = present.reshape(len(present), -1).sum(axis=1)
    row = int(np.where(counts, counts, counts.max()).argmin())  # The one with most padding.
    if counts[row] in (0, present[row].size):
        return None
    cut, box = padding.without_padding(x, present, row)
    logits = []
    for example in (cut, keras.tree.map_structure(itemgetter(box[0]), x)):
        encoded = model.encode(as_tensors(example))
        logits.append(np.asarray(model.iterate(encoded, loop.starting(model, encoded).state)[0]))
    alike = np.isclose(logits[0], logits[1][:1, *box[1:]], rtol=1e-3, atol=1e-4)
    return None if alike[present[box]].all() else present


def try_parts(model: keras.Model, x: Tensor) -> Tensor:
    """Build and run each part once, so that a mistake shows under its name and outside any loop.

    Returns the blank example on which it did so.
    """

    def blank(array: Tensor) -> np.ndarray:
        dtype = keras.backend.standardize_dtype(array.dtype)
        return np.zeros((1, *(side or 4 for side in array.shape[1:])), dtype)

    def trying(part: str) -> AbstractContextManager[None]:
        named = model.spec and model.spec.is_recipes and getattr(model.spec, part, None)
        return users_code(f"model.{part} {named}" if named else f"the {part}")

    sample = keras.tree.map_structure(blank, as_tensors(rows(x, 1)))
    with trying("embedding"):
        context = model.embed(as_tensors(sample))
    present = context["places"] != ABSENT if model.factors else context["mask"]
    state = ops.zeros((*context["mask"].shape, model.anchor.hidden_dim))
    number, is_added = ops.ones((1,), "int32"), "embedded" not in padding.arguments_of(model.block)
    context = {"slots": present, "embedded": state} | context
    if is_added and context["embedded"].shape != state.shape:
        raise InputError(
            f"the embedding gives the shape {tuple(context['embedded'].shape)}, but the anchor's "
            f"width of {model.anchor.hidden_dim} calls for {tuple(state.shape)}"
        )
    with trying("block"):
        _require_shape(model.apply_block(context, state, None, number, NO_HOOKS), state.shape)
    with trying("head"):
        output = padding.call_layer(model.head, state)
        logits = output[model.factors[0]][..., :-1] if model.factors else output
        classes = model.empty + 1 if model.task else logits.shape[-1]
        _require_shape(logits, (*state.shape[:-1], classes))
    model.empty, model.rank = classes - 1, len(state.shape) - 1
    with trying("anchor"):
        if not model.anchor.built:
            model.anchor.build(keras.tree.map_structure(lambda each: tuple(each.shape), output))
        for seed in (None, 0):
            _require_shape(model.anchor.next_state(state, output, seed), state.shape)
    values, logits = ops.zeros_like(present, "int32"), ops.ones((*present.shape, classes))
    with trying("stopping"):
        stops = model.stopping(Iteration(values, values, logits, number, present, model.empty))
        _require_shape(ops.logical_not(stops), (1,))
    model.built = True
    return sample


def _require_shape(result: Tensor, shape: tuple[int, ...]) -> None:
    if tuple(result.shape) != tuple(shape):
        raise InputError(f"should return the shape {tuple(shape)} here, not {tuple(result.shape)}")
