"""Mechanism 3, anchoring: from an iteration's hidden vectors and logits to the next state."""

from collections.abc import Mapping
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from keras_lss.layers.basics import (
    SAMPLING_SITES,
    Shape,
    embed,
    embedding_table,
    nan_outside,
    rms_norm,
    serializable,
    straight_through_round,
)
from keras_lss.runtime.backend import Tensor, uniform


class Anchor(keras.layers.Layer):
    """Base class for anchors. Subclass it, and write `next_state`.

    Its weight `table`, [symbols + 1, hidden_dim], embeds each symbol and `empty`.

    Args:
        hidden_dim: The width of the state, which is also that of the embedding and the block.
    """

    stopping = "fixed_point"  # The rule that a model with this anchor has by default.
    reads_logits = True

    def __init__(self, hidden_dim: int, dtype: str = "float32", **kwargs: object) -> None:
        super().__init__(dtype=dtype, **kwargs)  # Under mixed precision too.
        self.hidden_dim, self.supports_masking = hidden_dim, True

    def build(self, logits_shape: Shape) -> None:
        self.table = embedding_table(self, "value", logits_shape[-1], self.hidden_dim)

    def next_state(self, hidden: Tensor, logits: Tensor, seed: Tensor | None) -> Tensor:
        """[batch, nodes, hidden_dim], from `hidden` of that shape and the head's `logits`.

        `seed` is an integer for `parts.uniform` in training, and `None` when solving.
        """
        raise NotImplementedError("an anchor defines next_state(hidden, logits, seed)")

    def embed(self, values: Tensor) -> Tensor:
        """The state that holds these values, of which the last stands for empty."""
        bad = nan_outside(values, 0, self.table.shape[0] - 1, "a value", self.table.dtype)
        return embed(self.table, values) + bad[..., None]

    def rounded(self, state: Tensor, share: Tensor) -> Tensor:
        """In training, it is applied after any noise. `share` is the stage's `rounding`."""
        return state

    def compute_output_shape(self, logits_shape: Shape) -> Shape:
        return (*logits_shape[:-1], self.hidden_dim)


@serializable
class DiscreteAnchor(Anchor):
    """state = Embed(argmax(logits)).  No gradient passes.

    Whatever an iteration got nearly right becomes exactly right, so the thousandth iteration
    starts from the same kind of state as the first.

    Examples:
        >>> tuple(DiscreteAnchor(32)(keras.ops.ones((1, 8, 3))).shape)
        (1, 8, 32)
    """

    def call(self, logits: Tensor) -> Tensor:
        return embed(self.table, ops.argmax(logits, axis=-1))

    def next_state(self, hidden: Tensor, logits: Tensor, seed: Tensor | None) -> Tensor:
        return self(logits)


@serializable
class SampledAnchor(DiscreteAnchor):
    """In training, the symbol is drawn from softmax(logits), as in the authors' code.

    When solving, it is the argmax.
    """

    def next_state(self, hidden: Tensor, logits: Tensor, seed: Tensor | None) -> Tensor:
        if seed is not None:  # Gumbel noise. Factors differ in size, so each has its own stream.
            draws = uniform(ops.shape(logits), seed, SAMPLING_SITES + logits.shape[-1])
            logits -= ops.log(-ops.log(ops.maximum(draws, 1e-20)))
        return self(logits)


@serializable
class SoftmaxAnchor(Anchor):
    """state = Embed(softmax(logits)).  Gradients pass. The paper has no such state."""

    stopping = "none_empty"

    def next_state(self, hidden: Tensor, logits: Tensor, seed: Tensor | None) -> Tensor:
        return ops.matmul(ops.softmax(logits), self.table)


@serializable
class HiddenAnchor(Anchor):
    """state = norm(hidden).  No anchoring, as in the paper's continuous models."""

    stopping = "none_empty"
    reads_logits = False

    def next_state(self, hidden: Tensor, logits: Tensor, seed: Tensor | None) -> Tensor:
        return rms_norm(hidden)


@serializable
class SymbolAnchor(Anchor):
    """state = round(clip(hidden, −1, 1)).  The model makes up what these symbols mean.

    Args:
        hidden_dim: The width of the state.
        rounding: If false, the state is only clipped. `Unroll.rounding` eases it in.
    """

    stopping = "settled"
    reads_logits = False

    def __init__(self, hidden_dim: int, rounding: bool = True, **kwargs: Any) -> None:
        super().__init__(hidden_dim, **kwargs)
        self.rounding = rounding

    def next_state(self, hidden: Tensor, logits: Tensor, seed: Tensor | None) -> Tensor:
        return self.rounded(hidden, 1.0) if seed is None else hidden

    def embed(self, values: Tensor) -> Tensor:
        """Empty is all zeros. Any other value, such as a fault's, is some fixed symbol."""
        filled = ops.cast(values < self.table.shape[0] - 1, "float32")[..., None]
        return self.rounded(2 * filled * super().embed(values), 1.0)

    def rounded(self, state: Tensor, share: Tensor) -> Tensor:
        """Clipped, and moved this share of the way to the nearest symbol."""
        state = ops.clip(state, -1.0, 1.0)
        return straight_through_round(state, share) if self.rounding else state


@serializable
class FactorAnchor(Anchor):
    """state = Σ Anchor_f(hidden, logits_f), over the factors f that a `FactorHead` reads.

    Args:
        anchors: An anchor for each factor, by its name. The first factor holds the answers.
    """

    def __init__(self, anchors: Mapping[str, Anchor], **kwargs: Any) -> None:
        first = next(iter(anchors.values()))
        super().__init__(first.hidden_dim, **kwargs)
        self.factors, self.anchors = tuple(anchors), list(anchors.values())
        self.stopping = first.stopping

    def build(self, logits_shape: Any) -> None:
        for factor, anchor in zip(self.factors, self.anchors, strict=True):
            if not anchor.built:
                anchor.build(logits_shape[factor])

    def next_state(self, hidden: Tensor, logits: Tensor, seed: Tensor | None) -> Tensor:
        pairs = zip(self.factors, self.anchors, strict=True)
        states = [anchor.next_state(hidden, logits[factor], seed) for factor, anchor in pairs]
        return sum(states) if self.anchors[0].reads_logits else states[0]

    def embed(self, values: Tensor) -> Tensor:
        """The state that holds a symbol of each factor. Padding, −1, is read as symbol 0."""
        pairs = zip(self.factors, self.anchors, strict=True)
        return sum(anchor.embed(ops.maximum(values[factor], 0)) for factor, anchor in pairs)

    def rounded(self, state: Tensor, share: Tensor) -> Tensor:
        return self.anchors[0].rounded(state, share)

    def embeddings(self) -> dict[str, np.ndarray]:
        """Each factor's table as the block sees it, [classes, hidden_dim]."""
        return {f: a.table.numpy() for f, a in zip(self.factors, self.anchors, strict=True)}

    def get_config(self) -> dict[str, object]:
        anchors = map(keras.layers.serialize, self.anchors)
        return {"name": self.name, "anchors": list(zip(self.factors, anchors, strict=True))}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        anchors = {factor: keras.layers.deserialize(each) for factor, each in config["anchors"]}
        return cls(anchors, name=config["name"])
