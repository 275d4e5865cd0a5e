"""A block that passes messages along a graph's edges.

Its positions are the nodes, each followed by its halves of its edges. It starts from
h = state + Embed(symbol). In each layer, with z = norm(h) and maxima over one node's positions:

    c = [z, z of the node, max(W z)];   message = relu(M c), which the edge's other half hears
    a = relu(A [c, message heard]);     v = V a
    h = h + MLP([a, max of v over the node's earlier edges, max(v)])

A maximum is the same for three neighbours as for a thousand, so the weights serve any size.
"""

from collections.abc import Callable, Mapping

import keras
from keras import ops

from keras_lss.layers.basics import (
    NO_HOOKS,
    Hooks,
    Shape,
    at_places,
    linear,
    rms_norm,
    serializable,
)
from keras_lss.layers.local import CellEmbedding
from keras_lss.runtime.backend import Tensor, bounded_loop
from keras_lss.runtime.machine import MAX_CELLS
from keras_lss.tasks.base import ABSENT


@serializable
class GraphEmbedding(CellEmbedding):
    """Embeds each position's `symbol`, and offers the block its `owner` and its `twin`.

    Args:
        input_dim: Five times the number of values that a node's or an edge's feature takes.
        hidden_dim: The width of the state.
    """

    def call(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A position of padding is a node with no edges."""
        symbol, place = inputs["symbol"], _places(inputs["symbol"])
        edges = {key: ops.where(symbol == ABSENT, place, inputs[key]) for key in ("owner", "twin")}
        return {"embedded": super().call(symbol), **edges}


@serializable
class GraphBlock(keras.layers.Layer):
    """The block of `graphs` and `bfs`.

    Args:
        num_layers: How many edges news can cross in an iteration.
        message_dim: The width of a message.
        mlp_dim: The width of the hidden layers.
        count_dim: Channels that are summed over a node's edges, for tasks that count.
        state_in_slots: Whether only a position with an answer has a state. That suits a state
            that is the answers.
    """

    handles_padding = True

    def __init__(
        self,
        num_layers: int = 1,
        message_dim: int = 16,
        mlp_dim: int = 32,
        count_dim: int = 0,
        state_in_slots: bool = True,
        **kwargs: object,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.num_layers, self.state_in_slots = num_layers, state_in_slots
        self.sizes = message_dim, mlp_dim, count_dim

    def build(self, state_shape: Shape) -> None:
        sizes = state_shape[-1], *self.sizes
        self.exchanges = [Exchange(*sizes, f"exchange_{i}") for i in range(self.num_layers)]

    def call(
        self,
        state: Tensor,
        embedded: Tensor,
        owner: Tensor,
        twin: Tensor,
        slots: Tensor,
        hooks: Hooks = NO_HOOKS,
    ) -> Tensor:
        holds = slots[..., None] | (not self.state_in_slots)
        hidden = hooks("input", ops.where(holds, state, 0.0) + embedded)
        for index, exchange in enumerate(self.exchanges):
            hidden = exchange.update(hidden, owner, twin, hooks.of_layer(index))
        return ops.where(holds, hidden, 0.0)

    @property
    def activation_names(self) -> list[str]:
        stems, layers = ("messages", "heard", "neurons"), range(self.num_layers)
        return ["input", *(f"{stem}_{index}" for index in layers for stem in stems)]


class Exchange(keras.layers.Layer):
    def __init__(self, width: int, short: int, wide: int, count_dim: int, name: str) -> None:
        super().__init__(name=name)
        self.summary = linear(width, short, "summary")
        self.message = linear(2 * width + short, short, "message", gain=1.4)
        self.edge = linear(2 * width + 2 * short, wide, "edge", gain=1.4)
        self.vote = linear(wide, short + count_dim, "vote")
        self.up = linear(wide + 2 * short + count_dim, wide, "up", gain=1.4)
        self.down = linear(wide, width, "down", gain=0.5)
        self.built = True

    def update(self, hidden: Tensor, owner: Tensor, twin: Tensor, hooks: Hooks) -> Tensor:
        own, short = ops.cast(rms_norm(hidden), self.compute_dtype), self.message.units
        summary = _over_node(ops.segment_max, self.summary(own), owner)
        context = ops.concatenate([own, at_places(own, owner), summary], axis=-1)
        messages = hooks("messages", ops.relu(self.message(context)))
        heard = hooks("heard", at_places(messages, twin))
        edge = ops.relu(self.edge(ops.concatenate([context, heard], axis=-1)))
        votes, counted = ops.split(self.vote(edge), [short], axis=-1)
        around = [edge, _earlier_max(votes, owner), _over_node(ops.segment_max, votes, owner)]
        if counted.shape[-1]:  # Bounded, so that a hub cannot swamp the rest.
            around.append(4 * ops.tanh(_over_node(ops.segment_sum, ops.relu(counted), owner) / 16))
        neurons = hooks("neurons", ops.relu(self.up(ops.concatenate(around, axis=-1))))
        return hidden + ops.cast(self.down(neurons), hidden.dtype)


def _places(like: Tensor) -> Tensor:
    return ops.arange(ops.shape(like)[1], dtype="int32")[None]


def _over_node(reduce: Callable[..., Tensor], x: Tensor, owner: Tensor) -> Tensor:
    """At each position, `reduce` over all those of its node."""
    batch, length, width = ops.shape(x)
    nodes = ops.reshape(owner + length * ops.arange(batch)[:, None], (-1,))
    reduced = reduce(ops.reshape(x, (-1, width)), nodes, batch * length)
    return at_places(ops.reshape(reduced, (batch, length, width)), owner)


def _earlier_max(x: Tensor, owner: Tensor) -> Tensor:
    """The maximum of 0 and of the node's earlier edges. Each pass doubles how far back it looks."""
    place, length = _places(x), x.shape[1] or MAX_CELLS

    def back(x: Tensor, by: Tensor) -> Tensor:
        return at_places(x, ops.maximum(place - by, owner))

    x = back(ops.where((place == owner)[..., None], 0, ops.relu(x)), 1)
    bound = length.bit_length()
    passes = ops.sum(ops.cast(ops.max(place - owner) > 2 ** ops.arange(bound), "int32"))
    return bounded_loop(lambda i, x: ops.maximum(x, back(x, 2**i)), x, passes, bound)
