"""The token network of formats 3 and 4, which was built for circuits alone.

    h = state + NearAttention(state);      h = h + MLP(norm(h))
    h = h + FarAttention(norm(h), state);  h = h + MLP(norm(h)),  for each further MLP
    hidden = state + sigmoid(G norm(h) + b) · (W h − state)

Each of a token's four factors has channels of its own, which are normed apart.
"""

from collections.abc import Callable, Mapping
from itertools import accumulate, pairwise

import keras
import numpy as np
from keras import ops

from keras_lss.layers.anchors import Anchor, FactorAnchor
from keras_lss.layers.basics import (
    NO_HOOKS,
    Dense,
    Hooks,
    SwiGLU,
    at_places,
    join_heads,
    linear,
    normal,
    rms_norm,
    split_heads,
    times_matrix,
)
from keras_lss.layers.tokens import TokenFactors
from keras_lss.migrate.deberta import ATTENTION_SITES
from keras_lss.migrate.tables import FactorModel
from keras_lss.runtime.backend import Tensor, uniform

_MASKED = -1e9
_LARGEST_LOGIT = 8.0
_VALUE_SHARE = 3 / 8
_SHARES = (_VALUE_SHARE, 1 / 8, 3 / 8, 1 / 8)  # Of the channels, for each factor.


class MarkedFactors(TokenFactors):
    """With the hint `mark_definitions`: only a name that is being defined starts as empty."""

    def call(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        found, empty = super().call(inputs), self.vocabulary.modulus
        value = found["factors"]["value"]
        defines = ops.any(ops.one_hot(found["places"], ops.shape(value)[1]) > 0, axis=1)
        found["factors"]["value"] = ops.where((value == empty) & ~defines, empty + 1, value)
        return found


class SideBySide(FactorAnchor):
    def __init__(
        self, classes: Mapping[str, int], width: int, anchor: Callable[[int, int], Anchor]
    ) -> None:
        spans = list(pairwise(round(edge * width) for edge in accumulate(_SHARES, initial=0)))
        pairs = zip(classes.items(), spans, strict=True)
        super().__init__(
            {name: anchor(count, end - start) for (name, count), (start, end) in pairs}
        )
        self.hidden_dim, self.spans, self.built = width, spans, True

    def next_state(self, hidden: Tensor, logits: Tensor, seed: Tensor | None) -> Tensor:
        parts = zip(self.factors, self.anchors, self.split(hidden), strict=True)
        return ops.concatenate([a.next_state(x, logits[f], seed) for f, a, x in parts], axis=-1)

    def embed(self, values: Tensor) -> Tensor:
        pairs = zip(self.factors, self.anchors, strict=True)
        rows = [ops.take(rms_norm(a.table), ops.maximum(values[f], 0), axis=0) for f, a in pairs]
        return ops.concatenate(rows, axis=-1)

    def embeddings(self) -> dict[str, np.ndarray]:
        return {
            name: np.pad(
                np.asarray(rms_norm(anchor.table)), [(0, 0), (start, self.hidden_dim - end)]
            )
            for name, anchor, (start, end) in zip(
                self.factors, self.anchors, self.spans, strict=True
            )
        }

    def split(self, x: Tensor) -> list[Tensor]:
        return [x[..., start:end] for start, end in self.spans]

    def normed(self, state: Tensor, embedded: Tensor | None) -> Tensor:
        """What the block starts from. `embedded` is the first state, if the model has recall."""
        state = ops.concatenate([rms_norm(part) for part in self.split(state)], axis=-1)
        return state if embedded is None else self.normed(state + embedded, None)

    def read(self, hidden: Tensor) -> dict[str, Tensor]:
        """The head:  logits = 8 · cosine(hidden, each row of a factor's table)."""
        logits = {}
        for name, anchor, part in zip(self.factors, self.anchors, self.split(hidden), strict=True):
            rows = rms_norm(anchor.table) * (_LARGEST_LOGIT / anchor.table.shape[1])
            logits[name] = times_matrix(rms_norm(part), ops.transpose(rows))
        return logits


class _SharedAttention(keras.layers.Layer):
    """Multi-query attention: the heads share their values, and any keys.

    So what one head has learned about reading a name serves the others at once.
    """

    def __init__(self, sizes: FactorModel, num_heads: int, name: str) -> None:
        super().__init__(name=name)
        self.num_heads = num_heads
        self.value = linear(sizes.hidden_dim, sizes.value_dim, "value")
        self.mix = linear(num_heads * sizes.value_dim, sizes.hidden_dim, "mix", gain=0.5)
        self.built = True

    def head_maps(self) -> list[np.ndarray]:
        outputs = np.split(self.mix.kernel.numpy(), self.num_heads)
        return [self.value.kernel.numpy() @ output for output in outputs]


class NearAttention(_SharedAttention):
    """score(i, j) = bias[i − j],  over the last `window` tokens. Before the first lie zeros.

    The biases start at random. With `start_on_operands`, the heads start at the distances 2, 4, 6
    and then the odd ones, and their biases learn ten times slower.
    """

    def __init__(self, sizes: FactorModel) -> None:
        super().__init__(sizes, sizes.near_heads, "near")
        self.window = sizes.window
        self.bias_rate = 0.1 if sizes.start_on_operands else 1.0
        start = "zeros" if sizes.start_on_operands else normal(3.0)
        self.biases = self.add_weight((self.num_heads, self.window), start, name="distance_bias")
        if sizes.start_on_operands:
            order = np.r_[2 : self.window : 2, 1 : self.window : 2, 0]
            favoured = np.resize(order, self.num_heads)[:, None] == np.arange(self.window)
            self.biases.assign(favoured * 7.0 / self.bias_rate)

    def call(self, state: Tensor, positions: Tensor, hooks: Hooks) -> Tensor:
        values, weights = self.value(state), ops.softmax(self.bias_rate * self.biases)
        if "attention" in hooks:
            back = ops.one_hot(positions[..., None] - ops.arange(ops.shape(state)[1]), self.window)
            spread = hooks("attention", ops.einsum("hw,btjw->bhtj", weights, back))
            found = ops.matmul(spread, values[:, None])
        else:
            padded = ops.pad(values, [(0, 0), (self.window, 0), (0, 0)])
            near = at_places(padded, positions[..., None] + self.window - ops.arange(self.window))
            found = ops.einsum("hw,btwv->bhtv", weights, near)
        return self.mix(join_heads(hooks("heads", found)))


class FarAttention(_SharedAttention):
    """score(i, j) = scale · cosine(q_i, k_j),  over every j ≤ i, with no positions.

    Each head learns its scale. Keys and values are read from the state, so a token answers to its
    own name and never to one that it has gathered. In training, `score_noise` adds Gumbel noise to
    each key's scores. The noise grows with the scale, so only a wider margin between names escapes
    it, and that margin holds among eight times as many tokens.

    Where every name starts as empty, a key has to learn whether its token defines the name. With
    `key_context`, it also reads that many numbers from each of the last `window` tokens. Without
    `keys_read_values`, it cannot go by the value instead, which would lose a name that is still
    empty. `length_scaling` multiplies the scores by the logarithm of the tokens so far.
    """

    first_scale = 8.0

    def __init__(self, sizes: FactorModel) -> None:
        super().__init__(sizes, sizes.num_heads, "far")
        self.query = linear(sizes.hidden_dim, sizes.num_heads * sizes.value_dim, "query", gain=0.3)
        self.key = linear(sizes.hidden_dim, sizes.value_dim, "key")
        self.score_noise = sizes.score_noise
        self.log_scale = self.add_weight((self.num_heads,), "zeros", name="log_scale")
        self.sizes = sizes
        if sizes.key_context:
            self.brief = linear(sizes.hidden_dim, sizes.key_context, "brief")
            self.context = linear(
                sizes.window * sizes.key_context, sizes.value_dim, "context", gain=0.3
            )

    def _keys(self, state: Tensor) -> Tensor:
        sizes, length = self.sizes, ops.shape(state)[1]
        if not sizes.keys_read_values:
            channel = ops.arange(sizes.hidden_dim)
            state = ops.where(channel < round(_VALUE_SHARE * sizes.hidden_dim), 0, state)
        if not sizes.key_context:
            return self.key(state)
        briefs = ops.pad(self.brief(state), [(0, 0), (sizes.window, 0), (0, 0)])
        before = [briefs[:, first : first + length] for first in range(sizes.window)]
        return self.key(state) + self.context(ops.concatenate(before, axis=-1))

    def call(
        self,
        hidden: Tensor,
        state: Tensor,
        positions: Tensor,
        mask: Tensor,
        seed: Tensor | None,
        hooks: Hooks,
    ) -> Tensor:
        keys, values = rms_norm(self._keys(state)), self.value(state)
        scales = self.first_scale * ops.exp(self.log_scale)[:, None, None] / keys.shape[-1]
        queries = rms_norm(split_heads(self.query(hidden), self.num_heads)) * scales
        if self.sizes.length_scaling:
            seen = ops.log(ops.cast(positions, "float32") + 8)[:, None, :, None]
            queries *= ops.cast(seen / float(np.log(128)), queries.dtype)
        queries, keys = hooks("queries", queries), hooks("keys", keys[:, None])[:, 0]
        batch, length, _ = ops.shape(state)
        noise = ops.zeros((batch, self.num_heads, 1, length))
        if seed is not None and self.score_noise:
            draws = uniform(ops.shape(noise), seed, ATTENTION_SITES)
            spread = self.score_noise * ops.exp(self.log_scale)[:, None, None]
            noise -= spread * ops.log(-ops.log(ops.clip(draws, 1e-6, 1 - 1e-6)))

        def attend(start: Tensor, end: Tensor) -> Tensor:
            scores = ops.einsum("bhtk,bjk->bhtj", queries[:, :, start:end], keys[:, :end])
            scores = ops.cast(scores, "float32") + noise[..., :end]
            earlier = positions[:, None, start:end, None] >= ops.arange(end)
            weights = ops.softmax(hooks("scores", ops.where(earlier, scores, _MASKED)))
            weights = ops.cast(hooks("attention", weights), values.dtype)
            return ops.einsum("bhtj,bjv->bhtv", weights, values[:, :end])

        # A run of queries needs no key past its end, and the last runs are often all padding.
        whole = not isinstance(length, int) or "scores" in hooks or "attention" in hooks
        runs = 1 if whole else min(max(length // 128, 1), 8)

        def attend_in(run: int) -> Tensor:
            start, end = length * run // runs, length * (run + 1) // runs
            if seed is not None or 2 * run <= runs:
                return attend(start, end)
            needed, nothing = ops.any(mask[:, start]), 0 * queries[:, :, start:end]
            return ops.cond(needed, lambda: attend(start, end), lambda: nothing)

        found = ops.concatenate([*map(attend_in, range(runs))], axis=2)
        return self.mix(join_heads(hooks("heads", found)))


def _start_as_induction_heads(near: NearAttention, far: FarAttention) -> None:
    """Far head h starts out looking for tokens like the one that near head h has gathered.

    From random weights, only the last operand is ever found.
    """
    far.key.kernel.assign(near.value.kernel.numpy())
    far.query.kernel.assign(near.mix.kernel.numpy().T[:, : far.query.units])


class FactorBlock(keras.layers.Layer):
    handles_padding = True
    attention_layers = 2
    normed: Callable[[Tensor, Tensor | None], Tensor]

    def __init__(self, sizes: FactorModel) -> None:
        super().__init__(name="block", autocast=False)
        self.recall, width = sizes.recall, sizes.hidden_dim
        self.attentions = [NearAttention(sizes), FarAttention(sizes)]
        widths = [-(-sizes.mlp_dim // 2), *[sizes.mlp_dim] * sizes.num_mlps]
        self.mlps = [SwiGLU(width, name=f"mlp_{index}") for index, width in enumerate(widths)]
        self.output_map = Dense(
            width, use_bias=False, kernel_initializer="identity", name="output_map"
        )
        self.gate = linear(width, width, "gate", gain=0.1)
        self.gate_bias = self.add_weight((width,), "zeros", name="gate_bias")
        for mlp in self.mlps:
            mlp.build((None, None, width))
        self.output_map.build((None, None, width))
        _start_as_induction_heads(*self.attentions)
        self.built = True

    def call(
        self,
        state: Tensor,
        embedded: Tensor,
        mask: Tensor,
        seed: Tensor | None = None,
        hooks: Hooks = NO_HOOKS,
    ) -> Tensor:
        (near, far), state = self.attentions, self.normed(state, embedded if self.recall else None)
        own = hooks("input", ops.cast(state, self.compute_dtype))
        positions = ops.zeros_like(mask, "int32") + ops.arange(ops.shape(own)[1])
        hidden = hooks("after_attention_0", own + near(own, positions, hooks=hooks.of_layer(0)))
        hidden = self._through_mlp(0, hidden, hooks)
        hidden += far(rms_norm(hidden), own, positions, mask, seed=seed, hooks=hooks.of_layer(1))
        hidden = hooks("after_attention_1", hidden)
        for index in range(1, len(self.mlps)):
            hidden = self._through_mlp(index, hidden, hooks)
        opening = ops.sigmoid(self.gate(rms_norm(hidden)) + self.gate_bias)
        return own + opening * (self.output_map(hidden) - own)

    def _through_mlp(self, index: int, hidden: Tensor, hooks: Hooks) -> Tensor:
        mlp, here = self.mlps[index], hooks.of_layer(index)
        return here("after_mlp", hidden + mlp.down(here("neurons", mlp.neurons(rms_norm(hidden)))))

    @property
    def activation_names(self) -> list[str]:
        points = ("attention", "heads", "after_attention")
        near = [f"{stem}_0" for stem in points]
        far = [f"{stem}_1" for stem in ("queries", "keys", "scores", *points)]
        mlps = [f"{stem}_{n}" for n in range(len(self.mlps)) for stem in ("neurons", "after_mlp")]
        return ["input", *near, *mlps[:2], *far, *mlps[2:]]

    def head_maps(self) -> list[np.ndarray]:
        return [head for layer in self.attentions for head in layer.head_maps()]
