"""Mechanism 3, anchoring: from an iteration's hidden vectors and logits to the next state."""

from typing import Any

import keras
from keras import ops

from keras_lss.core.layers import (
    Shape,
    embed,
    embedding_table,
    nan_outside,
    rms_norm,
    towards_whole,
)
from keras_lss.errors import located
from keras_lss.recipe.models import LatentModel
from keras_lss.runtime.backend import Tensor
from keras_lss.runtime.importing import construct


class Anchor(keras.layers.Layer):
    """Subclass it, and write `next_state`. `table` is [symbols + 1, hidden_dim]."""

    def __init__(self, hidden_dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.hidden_dim = hidden_dim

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

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"hidden_dim": self.hidden_dim}


@keras.saving.register_keras_serializable(package="keras_lss")
class DiscreteAnchor(Anchor):
    """state = Embed(argmax(logits)).  No gradient passes.

    Whatever an iteration got nearly right becomes exactly right, so the thousandth iteration
    starts from the same kind of state as the first.
    """

    def call(self, logits: Tensor) -> Tensor:
        return embed(self.table, ops.argmax(logits, axis=-1))

    def next_state(self, hidden: Tensor, logits: Tensor, seed: Tensor | None) -> Tensor:
        return self(logits)


class SoftmaxAnchor(Anchor):
    """state = Embed(softmax(logits)).  Gradients pass. The paper has no such state."""

    def next_state(self, hidden: Tensor, logits: Tensor, seed: Tensor | None) -> Tensor:
        return ops.matmul(ops.softmax(logits), self.table)


class HiddenAnchor(Anchor):
    """state = norm(hidden).  No anchoring, as in the paper's continuous models."""

    def next_state(self, hidden: Tensor, logits: Tensor, seed: Tensor | None) -> Tensor:
        return rms_norm(hidden)


class SymbolAnchor(Anchor):
    """state = round(clip(hidden, −1, 1)).  The model makes up what these symbols mean.

    Training eases the rounding in, with `rounded`. Without `rounding`, the state is only clipped.
    """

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
        return towards_whole(state, share) if self.rounding else state


_BUILT_IN = {
    "argmax": DiscreteAnchor,
    "softmax": SoftmaxAnchor,
    "hidden": HiddenAnchor,
    "symbols": SymbolAnchor,
}


def make_anchor(settings: LatentModel, classes: int, width: int, name: str = "anchor") -> Anchor:
    kind, options = settings.anchor, settings.anchor_options
    # In float32 under mixed precision too, and so are the state, the loss and the argmax.
    given = {"hidden_dim": width, "name": name, "dtype": "float32"}
    with located(f"model.anchor {kind}"):
        anchor = construct(_BUILT_IN.get(kind, kind), options, Anchor, **given)
    anchor.build((None, None, classes))
    return anchor
