"""Call any layer as a part of the model, and keep padding from changing what it gives."""

import inspect
import warnings
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from functools import partial, reduce

import keras
import numpy as np
from keras import ops

from keras_lss.loop import Training
from keras_lss.runtime.backend import Nest, Tensor, layers_in
from keras_lss.tasks.base import ABSENT

_MASK_ARGUMENTS = ("mask", "padding_mask", "decoder_padding_mask", "query_mask", "value_mask")


def present_in(x: Tensor, rank: int) -> Tensor | None:
    """[batch, *positions], of that rank: false where every integer input is −1."""
    flags = [
        ops.any(leaf != ABSENT, axis=tuple(range(rank, len(leaf.shape))))
        for leaf in keras.tree.flatten(x)
        if keras.backend.is_int_dtype(leaf.dtype) and len(leaf.shape) >= rank
    ]
    return reduce(ops.logical_or, flags) if flags else None


def zeroed(x: Nest, mask: Tensor) -> Nest:
    """`x`, with zeros at padding in each array that is laid out as `mask` is."""

    def one(leaf: Tensor) -> Tensor:
        if not (ops.is_tensor(leaf) and _starts_like(leaf, mask)):
            return leaf
        spread = mask[(..., *[None] * (len(leaf.shape) - len(mask.shape)))]
        return ops.where(spread, leaf, ops.zeros((), leaf.dtype))

    return keras.tree.map_structure(one, x)


def _starts_like(x: Tensor, mask: Tensor) -> bool:
    sizes = zip(x.shape, mask.shape, strict=False)
    return len(x.shape) >= len(mask.shape) and all(None in (a, b) or a == b for a, b in sizes)


def arguments_of(layer: keras.Layer) -> Container[str]:
    return () if is_graph(layer) else inspect.signature(layer.call).parameters


def call_layer(
    layer: keras.Layer,
    x: Tensor,
    training: Training | None = None,
    mask: Tensor | None = None,
    offered: Mapping[str, Tensor] | None = None,
) -> Tensor:
    """With whichever of the offered arguments, and of those for training, its `call` declares."""
    offered = {**(offered or {}), **(training._asdict() if training else {})}
    declared = arguments_of(layer)
    taken = {key: x for key, x in offered.items() if x is not None and key in declared}
    with masking(layer, mask):
        return layer(x, training=training is not None, **taken)


@contextmanager
def masking(layer: keras.Layer, mask: Tensor | None) -> Iterator[None]:
    """Inside this, each layer within `layer` finds zeros at padding, and gets any mask it takes.

    So padding reads as the edge of the input does, even for the second of two convolutions, which
    Keras's own masks never reach. A layer whose `handles_padding` is true is left alone.
    """
    left_alone = mask is None or getattr(layer, "handles_padding", False)
    inside = [] if left_alone else layers_in(layer)
    inside = [each for each in inside if not (is_graph(each) or "call" in vars(each))]
    for each in inside:
        vars(each)["call"] = partial(_masked_call, each.call, mask)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* was passed an input with a mask attached")
            yield
    finally:
        for each in inside:
            del vars(each)["call"]


def is_graph(layer: keras.Layer) -> bool:
    """Whether it only calls other layers."""
    return isinstance(layer, keras.Sequential | keras.Function)


def _masked_call(
    call: Callable[..., Tensor], mask: Tensor, /, *args: Tensor, **kwargs: Tensor
) -> Tensor:
    first = args[0] if args else next(iter(kwargs.values()))
    has_width = ops.is_tensor(first) and len(first.shape) > len(mask.shape)
    if not (has_width and _starts_like(first, mask)):
        return call(*args, **kwargs)
    for name in list(inspect.signature(call).parameters)[len(args) :]:
        if name in _MASK_ARGUMENTS and kwargs.get(name) is None:
            kwargs[name] = mask
    return call(*zeroed(args[:1], mask), *args[1:], **kwargs)


class _MaskReader(keras.layers.Layer):
    def compute_mask(self, x: Tensor, mask: Tensor | None) -> None:
        return None

    def call(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return ops.ones(ops.shape(x)[:-1], "bool") if mask is None else ops.logical_and(mask, True)


def keras_mask(x: Tensor) -> Tensor:
    """[batch, *positions]: the mask that Keras has attached to `x`, or else all true."""
    return _MaskReader(name="mask_reader")(x)


def without_padding(x: Nest, present: np.ndarray, row: int) -> tuple[Nest, tuple[slice, ...]]:
    """One example of a batch, cut to the box that is no padding, and that box."""
    sides = (slice(axis.min(), axis.max() + 1) for axis in np.nonzero(present[row]))
    box = (slice(row, row + 1), *sides)
    return keras.tree.map_structure(lambda a: a[box if a.ndim >= len(box) else box[0]], x), box
