"""The paper's model: a causal Transformer over the tokens of the equations.

    7 = x_1 <EQ_SEP> x_1 ADD x_1 = x_2 <EQ_SEP>

The state is four factors of every token: syntax, name, operator and value. A node's value is read
at the token that defines it. The block sees the state alone, and treats every token alike:

    h = state + NearAttention(state);      h = h + MLP(norm(h))
    h = h + FarAttention(norm(h), state);  h = h + MLP(norm(h)),  for each further MLP
    hidden = state + sigmoid(G norm(h) + b) · (W h − state)

The gate lets a channel pass untouched, which a state that is never rounded needs to keep its names.
`deberta.py` has the authors' own layers, for the same state.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_lss.blocks.equations import CircuitBlock
from keras_lss.core.block import Hooks, Inputs, Training
from keras_lss.core.factors import Factors, TiedHead, sampled
from keras_lss.core.layers import (
    ATTENTION_SITES,
    Dense,
    SwiGLU,
    at_places,
    join_heads,
    linear,
    normal,
    rms_norm,
    split_heads,
)
from keras_lss.core.spec import ModelSpec
from keras_lss.runtime.backend import Tensor, uniform
from keras_lss.tasks.circuits.circuit import ABSENT
from keras_lss.tasks.circuits.models import FactorModel
from keras_lss.tasks.circuits.settings import CircuitTable
from keras_lss.tasks.circuits.tokens import (
    FIRST_OPERATOR,
    PAD,
    SEPARATOR,
    Vocabulary,
    equation_tokens,
)

SYNTAX = ("equals", "separator", "operator", "number", "name")

_MASKED = -1e9
_VALUE_SHARE = 3 / 8  # Of the channels. They come first.


class Text(NamedTuple):
    """It gives the first state and the targets, and says where to read. No layer sees it."""

    tokens: Tensor  # [batch, length]
    defines: Tensor  # [batch, nodes, length]: one-hot, the token that defines each node.


class SampledText(NamedTuple):
    """Training may update only some tokens. They still attend to all."""

    tokens: Tensor
    defines: Tensor
    positions: Tensor  # [batch, 2 × nodes]


class TokenFactors(Factors):
    """A factor that does not apply to a token is in its last class; for a value, after empty.

    Every name starts as empty. With `mark_definitions`, only a name that is being defined does.
    """

    def __init__(self, spec: ModelSpec[CircuitTable, Any]) -> None:
        vocabulary = Vocabulary.of(spec.task_table.signature)
        sizes = {
            "value": (spec.task_table.modulus + 2, _VALUE_SHARE),
            "syntax": (len(SYNTAX), 1 / 8),
            "name": (spec.architecture.name_capacity + 1, 3 / 8),
            "operator": (vocabulary.operators + 1, 1 / 8),
        }
        super().__init__(spec.architecture, sizes)
        self.vocabulary, self.name_capacity = vocabulary, spec.architecture.name_capacity
        self.mark_definitions = spec.architecture.mark_definitions

    def symbols(self, prepared: Text, values: Tensor) -> list[Tensor]:
        tokens, words = prepared.tokens, self.vocabulary

        def among(first: int, count: int) -> Tensor:
            return ops.where((tokens >= first) & (tokens < first + count), tokens - first, count)

        defines, no_value = ops.cast(prepared.defines, "int32"), words.modulus + 1
        value = among(words.first_number, words.modulus)
        value = ops.where(value == words.modulus, no_value, value)
        if not self.mark_definitions:
            value = ops.where(tokens >= words.first_name, words.modulus, value)
        value += ops.sum(defines * (values[..., None] - value[:, None]), axis=1)
        firsts = (SEPARATOR, FIRST_OPERATOR, words.first_number, words.first_name)
        syntax = sum(ops.cast(tokens >= first, "int32") for first in firsts)
        name = among(words.first_name, self.name_capacity)
        operator = among(FIRST_OPERATOR, words.operators)
        return [ops.where(tokens == PAD, ABSENT, x) for x in (value, syntax, name, operator)]

    def sample(self, prepared: Text) -> SampledText:
        """Two tokens of each equation, which ends one token after the name that it defines.

        That name is random, so it can choose the second.
        """
        defined = ops.cast(ops.argmax(prepared.defines, axis=-1), "int32")
        others = defined - ops.pad(defined, [(0, 0), (1, 0)], constant_values=-2)[:, :-1] - 1
        back = ops.take_along_axis(prepared.tokens, defined, axis=1) % ops.maximum(others, 1)
        both = ops.concatenate([defined, defined + ops.where(back == 0, 1, -back)], axis=1)
        padding = ops.shape(prepared.tokens)[1] - 1
        return SampledText(*prepared, ops.where(ops.tile(defined > 0, (1, 2)), both, padding))

    def at_answers(self, prepared: Text, x: Tensor) -> Tensor:
        return ops.matmul(prepared.defines, x)

    def at_positions(self, prepared: Text, x: Tensor) -> Tensor:
        return ops.matmul(ops.swapaxes(prepared.defines, 1, 2), x)


class TokenReader(CircuitBlock):
    """What blocks over the authors' tokens share. They have `attentions` and `mlps`."""

    def __init__(self, spec: ModelSpec[CircuitTable, Any], **kwargs: Any) -> None:
        super().__init__(spec, **kwargs)
        self.vocabulary = Vocabulary.of(spec.task_table.signature)

    def prepare(self, inputs: Inputs, training: Training | None) -> Any:
        tokens, defined_at = equation_tokens(inputs, self.vocabulary, ops)
        return Text(tokens, ops.one_hot(defined_at, ops.shape(tokens)[1], dtype="float32"))

    def by_node(self, inputs: Mapping[str, np.ndarray], activation: np.ndarray) -> np.ndarray:
        """A node is the token that defines it. Attention is summed over each equation."""
        tokens, defined_at = equation_tokens(inputs, self.vocabulary)
        places = (defined_at[..., None] == np.arange(tokens.shape[1])).astype(np.float32)
        if activation.ndim == 3:
            return places @ activation
        # An equation ends one token after the name that it defines.
        ended = np.cumsum(np.pad(places.sum(axis=1), [(0, 0), (2, 0)])[:, :-2], axis=1)
        equations = (ended[..., None] == np.arange(defined_at.shape[1])).astype(np.float32)
        return places[:, None] @ activation @ equations[:, None]


class FactorReader(TokenReader):
    """A block whose state is the four factors of every token."""

    def make_head(self) -> TiedHead:
        return TiedHead(name="head", dtype="float32")

    def make_factors(self) -> TokenFactors:
        return TokenFactors(self.spec)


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
        tokens: Tensor,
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

        def attend(start: Any, end: Any) -> Tensor:
            scores = ops.einsum("bhtk,bjk->bhtj", queries[:, :, start:end], keys[:, :end])
            scores = ops.cast(scores, "float32") + noise[..., :end]
            earlier = positions[:, None, start:end, None] >= ops.arange(end)
            weights = ops.softmax(hooks("scores", ops.where(earlier, scores, _MASKED)))
            weights = ops.cast(hooks("attention", weights), values.dtype)
            return ops.einsum("bhtj,bjv->bhtv", weights, values[:, :end])

        # A run of queries needs no key past its end, and the last runs are often all padding.
        whole = not isinstance(length, int) or "scores" in hooks or "attention" in hooks
        runs = 1 if whole or positions.shape[1] != length else min(max(length // 128, 1), 8)

        def attend_in(run: int) -> Tensor:
            start, end = length * run // runs, length * (run + 1) // runs
            if seed is not None or 2 * run <= runs:
                return attend(start, end)
            needed, nothing = ops.any(tokens[:, start] != PAD), 0 * queries[:, :, start:end]
            return ops.cond(needed, lambda: attend(start, end), lambda: nothing)

        found = ops.concatenate([*map(attend_in, range(runs))], axis=2)
        return self.mix(join_heads(hooks("heads", found)))


def _start_as_induction_heads(near: NearAttention, far: FarAttention) -> None:
    """Far head h starts out looking for tokens like the one that near head h has gathered.

    From random weights, only the last operand is ever found.
    """
    far.key.kernel.assign(near.value.kernel.numpy())
    far.query.kernel.assign(near.mix.kernel.numpy().T[:, : far.query.units])


class FactorBlock(FactorReader):
    attention_layers = 2

    def __init__(self, spec: ModelSpec[CircuitTable, Any]) -> None:
        super().__init__(spec)
        self.attentions = [NearAttention(sizes := spec.architecture), FarAttention(sizes)]
        widths = [-(-sizes.mlp_dim // 2), *[sizes.mlp_dim] * sizes.num_mlps]
        self.mlps = [SwiGLU(width, name=f"mlp_{index}") for index, width in enumerate(widths)]
        self.output_map = Dense(
            spec.hidden_dim, use_bias=False, kernel_initializer="identity", name="output_map"
        )
        self.gate = linear(spec.hidden_dim, spec.hidden_dim, "gate", gain=0.1)
        self.gate_bias = self.add_weight((spec.hidden_dim,), "zeros", name="gate_bias")
        for mlp in self.mlps:
            mlp.build((None, None, spec.hidden_dim))
        self.output_map.build((None, None, spec.hidden_dim))
        _start_as_induction_heads(*self.attentions)

    def iterate(
        self, prepared: Any, state: Tensor, training: Training | None, hooks: Hooks
    ) -> Tensor:
        (near, far), seed = self.attentions, training.seed if training else None
        own = state = hooks("input", ops.cast(state, self.compute_dtype))
        if (positions := sampled(prepared)) is None:
            positions = ops.zeros_like(prepared.tokens) + ops.arange(ops.shape(state)[1])
        else:
            own = at_places(state, positions)
        hidden = hooks("after_attention_0", own + near(state, positions, hooks=hooks.of_layer(0)))
        hidden = self._through_mlp(0, hidden, hooks)
        normed, tokens = rms_norm(hidden), prepared.tokens
        hidden += far(normed, state, positions, tokens, seed=seed, hooks=hooks.of_layer(1))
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
        near = [f"{stem}_0" for stem in self.attention_points]
        far = [f"{stem}_1" for stem in ("queries", "keys", "scores", *self.attention_points)]
        mlps = [f"{stem}_{n}" for n in range(len(self.mlps)) for stem in ("neurons", "after_mlp")]
        return ["input", *near, *mlps[:2], *far, *mlps[2:]]

    @property
    def stream_names(self) -> list[str]:
        return [name for name in self.activation_names if name.startswith("after_")]

    def head_maps(self) -> list[np.ndarray]:
        return [head for layer in self.attentions for head in layer.head_maps()]
