"""A state of several factors: a symbol of each, at every position of the block's own layout.

    logits_f = Head_f(hidden)        state = the mean over f of Anchor_f(hidden, logits_f)

The model's own head and anchor serve the factor `value`, which holds the answers at some of the
positions. A block that asks for factors says where those are, and what the others hold.
"""

from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from keras_lss.core.anchors import make_anchor
from keras_lss.core.block import Hooks
from keras_lss.core.layers import ValueHead
from keras_lss.core.supervision import cross_entropy
from keras_lss.core.task import ABSENT
from keras_lss.runtime.backend import Tensor


class Factors(keras.layers.Layer):
    """Subclass it, and write the last three methods. `classes` sizes each factor but `value`."""

    def __init__(self, settings: Any, classes: Mapping[str, int]) -> None:
        super().__init__(name="factors")
        self.names = ("value", *classes)
        self.positions_a_node = settings.positions_a_node
        self.heads, self.anchors = [], []
        for name, count in classes.items():
            self.heads.append(ValueHead(count - 1, name=f"{name}_head", dtype="float32"))
            self.heads[-1].build((None, None, settings.hidden_dim))
            self.anchors.append(make_anchor(settings, count, f"{name}_anchor"))
        self.built = True

    @property
    def logit_names(self) -> list[str]:
        return [f"{name}_logits" for name in self.names]

    def read_out(self, head: Any, anchor: Any, hidden: Tensor) -> Tensor:
        return head(hidden)

    def step(
        self, model: Any, prepared: Any, hidden: Tensor, seed: Tensor | None, hooks: Hooks
    ) -> tuple[Tensor, Tensor]:
        """The logits of the answers, and the next state."""
        heads, anchors = [model.head, *self.heads], [model.anchor, *self.anchors]
        logits = [
            hooks(name, self.read_out(head, anchor, hidden))
            for name, head, anchor in zip(self.logit_names, heads, anchors, strict=True)
        ]
        answers = self.at_answers(prepared, logits[0])
        if "logits" in hooks:  # What a hook changes reaches the state.
            found, answers = answers, hooks("logits", answers)
            logits[0] += self.at_positions(prepared, answers - found)
        states = [a.next_state(hidden, x, seed) for a, x in zip(anchors, logits, strict=True)]
        return answers, sum(states) / len(states)

    def hold(self, model: Any, prepared: Any, values: Tensor) -> Tensor:
        symbols, anchors = self.symbols(prepared, values), [model.anchor, *self.anchors]
        states = [a.embed(ops.maximum(s, 0)) for a, s in zip(anchors, symbols, strict=True)]
        return sum(states) / len(states)

    def losses(self, prepared: Any, values: Tensor, seen: Mapping[str, Tensor]) -> Tensor:
        """[batch]: the mean over positions of every factor's loss, the answers left out."""
        targets = self.symbols(prepared, ops.zeros_like(values) + ABSENT)
        pairs = zip(targets, self.logit_names, strict=True)
        total = ops.sum(sum(cross_entropy(target, seen[name]) for target, name in pairs), axis=1)
        return ops.divide_no_nan(total, ops.sum(ops.cast(targets[-1] != ABSENT, "float32"), axis=1))

    def symbols(self, prepared: Any, values: Tensor) -> list[Tensor]:
        """For each factor [batch, positions], with `values` as the answers; ABSENT for padding."""
        raise NotImplementedError

    def at_answers(self, prepared: Any, x: Tensor) -> Tensor:
        """[batch, positions, width] -> [batch, nodes, width]."""
        raise NotImplementedError

    def at_positions(self, prepared: Any, x: Tensor) -> Tensor:
        """The reverse, with zeros at every other position."""
        raise NotImplementedError
