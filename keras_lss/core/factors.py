"""A state of several factors: a symbol of each, at every position of the block's own layout.

    hidden   = Block(norm(state))            with recall, Block(norm(state + the first state))
    logits_f = Head(hidden, Embedding_f)
    state    = the mean over f of Anchor_f(hidden, logits_f)

The model's own anchor serves the factor `value`, which holds the answers at some of the positions.
A block that asks for factors says where those are, and what the others hold.
"""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_lss.core.anchors import make_anchor
from keras_lss.core.block import Hooks, Training
from keras_lss.core.layers import rms_norm, times_matrix
from keras_lss.core.supervision import cross_entropy
from keras_lss.core.task import ABSENT
from keras_lss.runtime.backend import Tensor

_LARGEST_LOGIT = 15.0


class TiedHead(keras.layers.Layer):
    """logits = 15 · cosine(hidden, each row of `table`).

    To be sure of every factor, a hidden vector must be close to the sum of their embeddings and
    hold little else. So a state that is never rounded stays readable to the next iteration.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.built = True

    def call(self, hidden: Tensor, table: Tensor) -> Tensor:
        rows = rms_norm(table) * (_LARGEST_LOGIT / table.shape[1])
        return times_matrix(rms_norm(hidden), ops.transpose(rows))


class Factors(keras.layers.Layer):
    """Subclass it, and write the last three methods. `classes` sizes each factor but `value`."""

    def __init__(self, settings: Any, classes: Mapping[str, int]) -> None:
        super().__init__(name="factors", dtype="float32")
        self.names = ("value", *classes)
        self.positions_a_node = settings.positions_a_node
        self.anchors = [make_anchor(settings, n, f"{name}_anchor") for name, n in classes.items()]
        self.built = True

    @property
    def logit_names(self) -> list[str]:
        return [f"{name}_logits" for name in self.names]

    def embeddings(self, model: Any) -> dict[str, np.ndarray]:
        """Each factor's table, [classes, hidden_dim]."""
        tables = (anchor.table.numpy() for anchor in (model.anchor, *self.anchors))
        return dict(zip(self.names, tables, strict=True))

    def step(
        self, model: Any, prepared: Any, state: Tensor, training: Training | None, hooks: Hooks
    ) -> tuple[Tensor, Tensor]:
        """The logits of the answers, and the next state."""
        anchors, seed = [model.anchor, *self.anchors], training.seed if training else None
        state = rms_norm(state)
        if model.spec.recall:
            empty = ops.zeros_like(self.at_answers(prepared, state)[..., 0], "int32") + model.empty
            state = rms_norm(state + rms_norm(self.hold(model, prepared, empty)))
        hidden = ops.cast(model.block.iterate(prepared, state, training, hooks), "float32")
        logits = [
            hooks(name, model.head(hidden, ops.convert_to_tensor(anchor.table)))
            for name, anchor in zip(self.logit_names, anchors, strict=True)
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
