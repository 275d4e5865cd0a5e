"""Heads, which read a block's hidden vectors after every iteration."""

from collections.abc import Mapping
from functools import partial

import keras

from keras_lss.layers.anchors import FactorAnchor
from keras_lss.layers.basics import (
    Shape,
    layer_norm,
    linear,
    rms_norm,
    serializable,
    times_matrix,
    torch_linear,
)
from keras_lss.runtime.backend import Tensor


@serializable
class ValueHead(keras.layers.Layer):
    """Maps hidden vectors [..., width] to logits [..., modulus + 1].

    The last class is `empty`, which stands for a value that is not known yet.

    Args:
        modulus: How many values an answer may take.

    Examples:
        >>> tuple(ValueHead(2)(keras.ops.ones((1, 8, 32))).shape)
        (1, 8, 3)
    """

    def __init__(self, modulus: int, dtype: str = "float32", **kwargs: object) -> None:
        super().__init__(dtype=dtype, **kwargs)  # Under mixed precision too.
        self.modulus = modulus

    def build(self, hidden_shape: Shape) -> None:
        classes = self.modulus + 1
        self.read_out = linear(hidden_shape[-1], classes, "read_out", 0.1, self.dtype_policy)

    def call(self, hidden: Tensor) -> Tensor:
        return self.read_out(rms_norm(hidden))


@serializable
class FactorHead(keras.layers.Layer):
    """Maps hidden vectors to a dict of logits, by one linear readout for each factor.

    Args:
        classes: How many symbols each factor has, by its name. The first factor holds the
            answers. Its last two classes are `empty` and "no value stands here".
        classic: Whether to use LayerNorm, biases and PyTorch's starting weights, as the paper does.

    Examples:
        >>> logits = FactorHead({"value": 25, "name": 9})(keras.ops.ones((1, 8, 32)))
        >>> tuple(logits["name"].shape)
        (1, 8, 9)
    """

    def __init__(
        self,
        classes: Mapping[str, int],
        classic: bool = False,
        dtype: str = "float32",
        **kwargs: object,
    ) -> None:
        super().__init__(dtype=dtype, **kwargs)
        self.factors, self.classes = tuple(classes), tuple(classes.values())
        self.modulus, self.classic = self.classes[0] - 2, classic

    def build(self, hidden_shape: Shape) -> None:
        width, policy = hidden_shape[-1], self.dtype_policy
        self.norm = layer_norm(width, policy) if self.classic else rms_norm
        make = torch_linear if self.classic else partial(linear, gain=0.5)
        self.read_outs = [
            make(width, count, f"{name}_read_out", dtype=policy)
            for name, count in zip(self.factors, self.classes, strict=True)
        ]

    def call(self, hidden: Tensor) -> dict[str, Tensor]:
        normed = self.norm(hidden)
        return {f: read(normed) for f, read in zip(self.factors, self.read_outs, strict=True)}


class TiedHead(keras.layers.Layer):
    """Reads each factor out by its own embeddings:  logits = E · norm(hidden) · 4 / √width.

    So an iteration writes a symbol where the next one reads it, even if nothing is rounded.
    """

    def __init__(self, anchor: FactorAnchor) -> None:
        super().__init__(dtype="float32")
        # Keras does not look inside a function, so the tables stay the anchor's alone.
        self.tables = lambda: zip(anchor.factors, (a.table for a in anchor.anchors), strict=True)
        self.built = True

    def call(self, hidden: Tensor) -> dict[str, Tensor]:
        normed = rms_norm(hidden) * 4 / hidden.shape[-1] ** 0.5
        return {f: times_matrix(normed, keras.ops.transpose(table)) for f, table in self.tables()}
