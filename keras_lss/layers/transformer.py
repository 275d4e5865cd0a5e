"""An ordinary pre-norm Transformer, for sequences and small grids. Every layer is

h = h + Attention(norm(h))
h = h + MLP(Convolution(norm(h)))
"""

from functools import partial
from typing import Literal

import keras
import numpy as np
from keras import ops

from keras_lss.errors import InputError
from keras_lss.layers.basics import (
    EMBEDDING_SITE,
    NO_HOOKS,
    Hooks,
    dropout,
    join_heads,
    layer_norm,
    linear,
    normal,
    rms_norm,
    serializable,
    silu,
    softmax,
    split_heads,
    torch_linear,
    value_output_maps,
)
from keras_lss.runtime.backend import Tensor, accelerator_bytes, known_values

_QUERIES_AT_A_TIME, _MOST_RUNS = 128, 12
_POINTS = ("scores", "attention", "heads", "after_attention", "neurons", "after_mlp")


@serializable
class TransformerBlock(keras.layers.Layer):
    """A stack of Transformer layers that maps `[batch, *positions, width]` to the same shape.

    All its layers are alike, and all positions are relative. So it takes longer inputs than it
    was trained on, and padding before or after an input never changes the result.

    Args:
        num_layers: How many layers it has.
        num_heads: The attention heads in each layer. They must divide the width.
        mlp_dim: The neurons in each MLP.
        causal: Whether a position sees only itself and those before it.
        positions: How attention knows where a key lies. `"bias"` learns a score for each head
            and offset, `"deberta"` is DeBERTa's disentangled attention, `"rotary"` turns queries
            and keys (RoPE), and `"none"` leaves order to the convolution and the causal mask.
        window: How many distances, from 0, attention tells apart. Greater ones look like the last.
        convolution: How many positions along each axis a convolution of each channel spans,
            before the MLP. With 0 there is none.
        scaled_attention: Whether queries and keys are normed, and scores grow with the logarithm
            of the number of keys. This keeps attention sharp on long inputs.
        classic: Whether to use LayerNorm, biases, ReLU MLPs and PyTorch's starting weights,
            as the paper does, in place of RMSNorm and SwiGLU.
        dropout: The share of each MLP's output that is dropped in training.
        attention_dropout: The same for attention weights.
        embedding_dropout: The same for the block's input.

    Examples:
        >>> block = TransformerBlock(num_layers=1, causal=True)
        >>> tuple(block(np.ones((2, 10, 32), "float32")).shape)
        (2, 10, 32)
    """

    handles_padding = True

    def __init__(
        self,
        num_layers: int = 2,
        num_heads: int = 4,
        mlp_dim: int = 128,
        causal: bool = False,
        positions: Literal["bias", "deberta", "rotary", "none"] = "bias",
        window: int = 5,
        convolution: int = 3,
        scaled_attention: bool = True,
        classic: bool = False,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        embedding_dropout: float = 0.0,
        **kwargs: object,
    ) -> None:
        super().__init__(**kwargs)
        if positions not in ("bias", "deberta", "rotary", "none"):
            raise InputError(f"positions must be bias, deberta, rotary or none, not {positions!r}")
        if min(num_layers, num_heads, mlp_dim, window) < 1 or convolution < 0:
            raise InputError("a Transformer's sizes must be positive, though convolution may be 0")
        if not all(0 <= rate < 1 for rate in (dropout, attention_dropout, embedding_dropout)):
            raise InputError("a rate of dropout must be at least 0 and less than 1")
        self.attention_layers, self.num_heads, self.mlp_dim = num_layers, num_heads, mlp_dim
        self.causal, self.positions, self.window = causal, positions, window
        self.convolution, self.scaled_attention = convolution, scaled_attention
        self.classic, self.dropout, self.attention_dropout = classic, dropout, attention_dropout
        self.embedding_dropout, self.supports_masking = embedding_dropout, True

    def build(self, hidden_shape: tuple[int, ...]) -> None:
        axes, width = len(hidden_shape) - 2, hidden_shape[-1]
        if width % self.num_heads:
            raise InputError(f"the width, {width}, is no multiple of the {self.num_heads} heads")
        if self.positions == "rotary" and (axes > 1 or width // self.num_heads % 2):
            raise InputError("rotary positions need a sequence, and heads of an even width")
        self.offset_classes = self.window if self.causal and axes == 1 else 2 * self.window - 1
        offsets, layers = axes * self.offset_classes, range(self.attention_layers)
        if self.positions == "deberta":  # All layers share it.
            shape = offsets, width
            self.offset_table = self.add_weight(shape, normal(1.0), name="offset_embedding")
            self.offset_norm = layer_norm(width, self.dtype_policy)
        self.attentions = [_Attention(self, width, offsets, n) for n in layers]
        self.mlps = [_Mlp(self, width, axes, f"mlp_{n}") for n in layers]

    def call(
        self,
        hidden: Tensor,
        mask: Tensor | None = None,
        seed: Tensor | None = None,
        hooks: Hooks = NO_HOOKS,
    ) -> Tensor:
        """`mask` [batch, *positions] is false at padding. Dropout needs an integer `seed`."""
        shape = ops.shape(hidden)
        mask = ops.ones(shape[:-1], "bool") if mask is None else ops.cast(mask, "bool")
        offsets = self._offsets(mask) if self.positions in ("bias", "deberta") else None
        table = self.offset_norm(self.offset_table[None]) if self.positions == "deberta" else None
        hidden = dropout(hidden, self.embedding_dropout, seed, EMBEDDING_SITE)
        hidden = ops.where(mask[..., None], hidden, 0)
        hidden = ops.reshape(hidden, (shape[0], -1, hidden.shape[-1]))
        for index, (attention, mlp) in enumerate(zip(self.attentions, self.mlps, strict=True)):
            here = hooks.of_layer(index)
            hidden += attention.attend(hidden, mask, offsets, table, seed, here)
            hidden = here("after_attention", hidden)
            update = dropout(mlp.update(hidden, mask, here), self.dropout, seed, 2 * index + 1)
            hidden = here("after_mlp", hidden + update)
        return ops.reshape(hidden, shape)

    def _offsets(self, mask: Tensor) -> Tensor:
        """[queries, keys, offsets]: how far back each key lies, one-hot along each axis."""
        ones, far, offsets = ops.ones_like(mask[0], "int32"), self.window - 1, []
        for axis in range(len(ones.shape)):
            place = ops.reshape(ops.cumsum(ones, axis), (-1,))
            offset = far - ops.clip(place[:, None] - place, -far, far)
            offsets.append(ops.one_hot(offset, self.offset_classes, dtype=self.compute_dtype))
        return ops.concatenate(offsets, axis=-1)

    def compute_output_shape(self, hidden_shape: tuple[int, ...]) -> tuple[int, ...]:
        return hidden_shape

    @property
    def activation_names(self) -> list[str]:
        """The names that `call` hands to `hooks`, in order."""
        return [f"{point}_{n}" for n in range(self.attention_layers) for point in _POINTS]

    def head_maps(self) -> list[np.ndarray]:
        """Each head's map from what it attends to, to what it writes: [width, width]."""
        return [head for attention in self.attentions for head in value_output_maps(attention)]


class _Sublayer(keras.layers.Layer):
    """A norm and projections, of the block's kind."""

    def __init__(self, block: TransformerBlock, width: int, name: str) -> None:
        super().__init__(name=name, dtype=block.dtype_policy)
        self.causal, self.classic = block.causal, block.classic
        self.norm = layer_norm(width, self.dtype_policy) if block.classic else rms_norm
        self.built = True

    def projection(self, inputs: int, outputs: int, name: str, gain: float = 1.0) -> keras.Layer:
        if self.classic:
            return torch_linear(inputs, outputs, name, self.dtype_policy)
        return linear(inputs, outputs, name, gain, self.dtype_policy)


class _Attention(_Sublayer):
    """score(i, j) = q_i · k_j / √head_dim + bias_d,  where d is the offset from i to j.

    With DeBERTa's positions, it is (q_i · k_j + q_i · K r_d + k_j · Q r_d) / √(3 head_dim).
    """

    def __init__(self, block: TransformerBlock, width: int, offsets: int, index: int) -> None:
        super().__init__(block, width, f"attention_{index}")
        self.num_heads, self.positions, self.site = block.num_heads, block.positions, 2 * index
        self.scaled, self.dropout = block.scaled_attention, block.attention_dropout
        self.query = self.projection(width, width, "query")
        self.key = self.projection(width, width, "key")
        self.value = self.projection(width, width, "value")
        self.mix = self.projection(width, width, "mix", gain=0.5)
        if self.scaled:
            self.log_scale = self.add_weight((self.num_heads, 1, 1), "zeros", name="log_scale")
        if self.positions == "bias":
            self.biases = self.add_weight((self.num_heads, offsets), normal(2.0), name="bias")
        elif self.positions == "deberta":
            self.offset_query = self.projection(width, width, "offset_query")
            self.offset_key = self.projection(width, width, "offset_key")

    def attend(
        self,
        hidden: Tensor,
        mask: Tensor,
        offsets: Tensor,
        table: Tensor | None,
        seed: Tensor | None,
        hooks: Hooks,
    ) -> Tensor:
        hidden, (batch, length, _) = self.norm(hidden), ops.shape(hidden)
        query, key, value = (self._heads(p(hidden)) for p in (self.query, self.key, self.value))
        mask, places = ops.reshape(mask, (batch, 1, 1, length)), ops.arange(length)
        scale = (query.shape[-1] * (1 if table is None else 3)) ** -0.5
        growth = ops.ones_like(query[:1, :1, :, :1])
        if self.scaled:
            count = ops.cumsum if self.causal else partial(ops.sum, keepdims=True)
            seen = ops.swapaxes(count(ops.cast(mask, "float32"), axis=-1), 2, 3)
            growth *= ops.cast(ops.log(seen + 8) / 4, query.dtype)
            query, key = rms_norm(query) * ops.exp(self.log_scale), rms_norm(key)
        if self.positions == "rotary":
            query, key = _turned(query, places), _turned(key, places)
        query *= scale * growth
        if table is not None:
            by_query = query @ ops.swapaxes(self._heads(self.offset_key(table)), 2, 3)
            by_key = key @ ops.swapaxes(self._heads(self.offset_query(table)), 2, 3) * scale

        def found(rows: slice) -> Tensor:
            keys = slice(rows.stop if self.causal else None)
            scores = query[:, :, rows] @ ops.swapaxes(key[:, :, keys], 2, 3)
            if self.positions == "bias":
                biases = ops.einsum("hd,ijd->hij", self.biases, offsets[rows, keys])
                scores += biases * growth[:, :, rows]
            elif self.positions == "deberta":
                scores += ops.einsum("bhid,ijd->bhij", by_query[:, :, rows], offsets[rows, keys])
                scores += ops.einsum("bhjd,ijd->bhij", by_key[:, :, keys], offsets[rows, keys])
            allowed = mask[..., keys]
            if self.causal:
                allowed &= places[rows, None] >= places[keys]
            weights = hooks("attention", softmax(hooks("scores", scores), allowed))
            return dropout(weights, self.dropout, seed, self.site) @ value[:, :, keys]

        def unless_padding(rows: slice) -> Tensor:
            # Outside compiled code, JAX would compile each `cond` anew at every call.
            if seed is not None or 2 * rows.start <= length or known_values(key) is not None:
                return found(rows)
            nothing = partial(ops.zeros_like, query[:, :, rows])
            return ops.cond(ops.any(mask[..., rows]), partial(found, rows), nothing)

        if not isinstance(length, int) or self.dropout or "scores" in hooks or "attention" in hooks:
            heads = found(slice(None))
        elif offsets is None and accelerator_bytes():  # It may have a fused kernel.
            inputs = (ops.swapaxes(x, 1, 2) for x in (query, key, value))
            allowed = ops.broadcast_to(mask, (batch, 1, length, length))
            heads = ops.dot_product_attention(*inputs, None, allowed, 1.0, self.causal)
            heads = ops.swapaxes(heads, 1, 2)
        else:  # A run of queries stays in the processor's cache, and if causal needs no later keys.
            size = max(_QUERIES_AT_A_TIME, -(-length // _MOST_RUNS))
            runs = [slice(start, start + size) for start in range(0, length, size)]
            heads = ops.concatenate([unless_padding(rows) for rows in runs], axis=2)
        return self.mix(join_heads(hooks("heads", heads)))

    def _heads(self, x: Tensor) -> Tensor:
        return split_heads(x, self.num_heads)


def _turned(x: Tensor, places: Tensor) -> Tensor:
    """A head's two halves are the parts of complex numbers, which turn with the position."""
    real, imaginary = ops.split(x, 2, axis=-1)
    rates = 10_000 ** -np.linspace(0, 1, real.shape[-1], endpoint=False, dtype="float32")
    angles = ops.cast(places, "float32")[:, None] * rates
    cos, sin = (ops.cast(wave(angles), x.dtype) for wave in (ops.cos, ops.sin))
    return ops.concatenate([real * cos - imaginary * sin, real * sin + imaginary * cos], axis=-1)


class _Mlp(_Sublayer):
    """The convolution adds, to each channel, a weighted sum of that channel at nearby positions."""

    def __init__(self, block: TransformerBlock, width: int, axes: int, name: str) -> None:
        super().__init__(block, width, name)
        self.span = block.convolution
        if self.span:  # It has three axes, so Muon leaves it to Adam.
            start = normal((axes * self.span) ** -0.5)
            self.taps = self.add_weight((axes, self.span, width), start, name="convolution")
        if not self.classic:
            self.gate = self.projection(width, block.mlp_dim, "gate")
        self.up = self.projection(width, block.mlp_dim, "up")
        self.down = self.projection(block.mlp_dim, width, "down", gain=0.5)

    def update(self, hidden: Tensor, mask: Tensor, hooks: Hooks) -> Tensor:
        x = self.norm(hidden)
        if self.span:
            x += ops.reshape(self._convolved(x, mask), ops.shape(x))
        if self.classic:
            return self.down(hooks("neurons", ops.relu(self.up(x))))
        return self.down(hooks("neurons", silu(self.gate(x)) * self.up(x)))

    def _convolved(self, x: Tensor, mask: Tensor) -> Tensor:
        x = ops.where(mask[..., None], ops.reshape(x, (*ops.shape(mask), x.shape[-1])), 0)
        before, total = self.span - 1 if self.causal else self.span // 2, 0
        for axis in range(1, len(mask.shape)):
            padding = [(0, 0)] * len(x.shape)
            padding[axis] = before, self.span - 1 - before
            padded, length = ops.pad(x, padding), ops.shape(x)[axis]
            for tap in range(self.span):
                shifted = padded[(slice(None),) * axis + (slice(tap, tap + length),)]
                total += self.taps[axis - 1, tap] * shifted
        return total
