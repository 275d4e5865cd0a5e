"""A state of several factors: a symbol of each, at every position of the block's own layout.

    hidden   = Block(norm(state))            with recall, Block(norm(state + the first state))
    logits_f = Head(hidden_f, Embedding_f)
    state_f  = Anchor_f(hidden_f, logits_f)

Each factor f has channels of its own, which are normed apart. The first factor, `value`, holds the
answers at some of the positions. A block that asks for factors says where those are, and what the
others hold.
"""

from collections.abc import Mapping
from itertools import accumulate, pairwise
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

_LARGEST_LOGIT = 8.0


class TiedHead(keras.layers.Layer):
    """logits = 8 · cosine(hidden, each row of `table`).

    To be sure of a symbol, a hidden vector must be close to its embedding and hold little else.
    So a state that is never rounded stays readable to the next iteration.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.built = True

    def call(self, hidden: Tensor, table: Tensor) -> Tensor:
        rows = rms_norm(table) * (_LARGEST_LOGIT / table.shape[1])
        return times_matrix(rms_norm(hidden), ops.transpose(rows))


class Factors(keras.layers.Layer):
    """Subclass it, and write the last four methods.

    `sizes` gives each factor's classes, and its share of the channels.
    """

    def __init__(self, settings: Any, sizes: Mapping[str, tuple[int, float]]) -> None:
        super().__init__(name="factors", dtype="float32")
        self.names, self.positions_a_node = tuple(sizes), settings.positions_a_node
        classes, shares = zip(*sizes.values(), strict=True)
        self.edges = [round(edge * settings.hidden_dim) for edge in accumulate(shares, initial=0)]
        self.anchors = [
            make_anchor(settings, count, end - start, f"{name}_anchor")
            for name, count, (start, end) in zip(sizes, classes, pairwise(self.edges), strict=True)
        ]
        self.built = True

    @property
    def logit_names(self) -> list[str]:
        return [f"{name}_logits" for name in self.names]

    def embeddings(self) -> dict[str, np.ndarray]:
        """Each factor's table as the block sees it, [classes, hidden_dim]."""
        tables = (ops.convert_to_numpy(rms_norm(anchor.table)) for anchor in self.anchors)
        spans = pairwise(self.edges)
        return {
            name: np.pad(table, [(0, 0), (start, self.edges[-1] - end)])
            for name, table, (start, end) in zip(self.names, tables, spans, strict=True)
        }

    def step(
        self, model: Any, prepared: Any, state: Tensor, training: Training | None, hooks: Hooks
    ) -> tuple[Tensor, Tensor]:
        """The logits of the answers, and the next state."""
        seed, positions = training.seed if training else None, sampled(prepared)
        given = self._normed(state)
        if model.spec.architecture.recall:
            empty = ops.zeros_like(self.at_answers(prepared, state)[..., 0], "int32") + model.empty
            given = self._normed(given + self.hold(prepared, empty))
        hidden = ops.cast(model.block.iterate(prepared, given, training, hooks), "float32")
        parts = list(zip(self.anchors, self._split(hidden), strict=True))
        logits = [
            hooks(name, model.head(part, ops.convert_to_tensor(anchor.table)))
            for name, (anchor, part) in zip(self.logit_names, parts, strict=True)
        ]
        values = _updated(ops.zeros_like(state[..., :1]), positions, logits[0])
        answers = self.at_answers(prepared, values)[..., : model.empty + 1]
        if "logits" in hooks:  # What a hook changes reaches the state.
            found, answers = answers, hooks("logits", answers)
            others = values.shape[-1] - answers.shape[-1]
            change = ops.pad(answers - found, [(0, 0), (0, 0), (0, others)])
            logits[0] += self.at_positions(prepared, change)
        states = [a.next_state(part, x, seed) for (a, part), x in zip(parts, logits, strict=True)]
        return answers, _updated(state, positions, ops.concatenate(states, axis=-1))

    def hold(self, prepared: Any, values: Tensor) -> Tensor:
        pairs = zip(self.anchors, self.symbols(prepared, values), strict=True)
        rows = [ops.take(rms_norm(a.table), ops.maximum(s, 0), axis=0) for a, s in pairs]
        return ops.concatenate(rows, axis=-1)

    def _split(self, x: Tensor) -> list[Tensor]:
        return [x[..., start:end] for start, end in pairwise(self.edges)]

    def _normed(self, x: Tensor) -> Tensor:
        """Apart, so that a faint value is not drowned by the name beside it."""
        return ops.concatenate([rms_norm(part) for part in self._split(x)], axis=-1)

    def losses(self, prepared: Any, values: Tensor, seen: Mapping[str, Tensor]) -> Tensor:
        """[batch]: the mean over positions of every factor's loss, the answers left out."""
        targets = self.symbols(prepared, ops.zeros_like(values) + ABSENT)
        if (positions := sampled(prepared)) is not None:
            targets = [ops.take_along_axis(target, positions, axis=1) for target in targets]
        pairs = zip(targets, self.logit_names, strict=True)
        total = ops.sum(sum(cross_entropy(target, seen[name]) for target, name in pairs), axis=1)
        return ops.divide_no_nan(total, ops.sum(ops.cast(targets[-1] != ABSENT, "float32"), axis=1))

    def sample(self, prepared: Any) -> Any:
        """`prepared`, with `positions` [batch, some]: those of the answers, and a few others."""
        raise NotImplementedError

    def symbols(self, prepared: Any, values: Tensor) -> list[Tensor]:
        """For each factor [batch, positions], with `values` as the answers; ABSENT for padding."""
        raise NotImplementedError

    def at_answers(self, prepared: Any, x: Tensor) -> Tensor:
        """[batch, positions, width] -> [batch, nodes, width]."""
        raise NotImplementedError

    def at_positions(self, prepared: Any, x: Tensor) -> Tensor:
        """The reverse, with zeros at every other position."""
        raise NotImplementedError


def sampled(prepared: Any) -> Tensor | None:
    """The only positions that an iteration updates, if training has chosen some."""
    return getattr(prepared, "positions", None)


def _updated(old: Tensor, positions: Tensor | None, new: Tensor) -> Tensor:
    """`old`, with the rows of `new` at these positions; by default, at all."""
    if positions is None:
        return new
    places = ops.one_hot(positions, ops.shape(old)[1], axis=1, dtype=new.dtype)
    return ops.where(ops.any(places > 0, axis=-1, keepdims=True), ops.matmul(places, new), old)
