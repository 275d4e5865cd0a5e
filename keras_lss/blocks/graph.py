"""A block that passes messages along a graph's edges.

Its positions are the nodes, each followed by its halves of its edges. It starts from
h = state + Embed(symbol). In each layer, with z = norm(h) and maxima over one node's positions:

    c = [z, z of the node, max(W z)];   message = relu(M c), which the edge's other half hears
    a = relu(A [c, message heard]);     v = V a
    h = h + MLP([a, max of v over the node's earlier edges, max(v)])

A maximum is the same for three neighbours as for a thousand, so the weights serve any size.
"""

from typing import Any

import keras
from keras import ops

from keras_lss.blocks.graph_solving import solve_by_change
from keras_lss.core.block import Block, Hooks, Inputs, Training
from keras_lss.core.layers import at_places, embed, embedding_table, linear, rms_norm
from keras_lss.core.spec import ModelSpec
from keras_lss.core.task import ABSENT, Ending
from keras_lss.runtime.backend import Tensor, bounded_loop
from keras_lss.runtime.limits import MAX_CELLS
from keras_lss.tasks.graphs.settings import GraphModel


class GraphBlock(Block):
    def __init__(self, spec: ModelSpec[Any, GraphModel]) -> None:
        super().__init__(spec)
        sizes = spec.architecture
        self.table = embedding_table(self, "input", spec.input_symbols, spec.hidden_dim)
        self.exchanges = [Exchange(sizes, f"exchange_{i}") for i in range(sizes.num_layers)]

    def prepare(self, inputs: Inputs, training: Training | None) -> Any:
        """A position of padding is a node with no edges."""
        symbol, place = inputs["symbol"], _places(inputs["symbol"])
        owner, twin = (ops.where(symbol == ABSENT, place, inputs[k]) for k in ("owner", "twin"))
        slots = self.spec.task.slots_in(inputs)[..., None]
        return ops.cast(embed(self.table, symbol), "float32"), owner, twin, slots

    def with_input(self, prepared: Any, state: Tensor) -> Tensor:
        return state + prepared[0]

    def iterate(
        self, prepared: Any, state: Tensor, training: Training | None, hooks: Hooks
    ) -> Tensor:
        """If the state is the answers, then only a slot has one."""
        settings, (_, owner, twin, slots) = self.spec.architecture, prepared
        holds = slots | (settings.anchor != "argmax")
        state = ops.where(holds, state, 0.0)
        hidden = hooks("input", self.with_input(prepared, state) if settings.recall else state)
        for index, exchange in enumerate(self.exchanges):
            hidden = exchange.update(hidden, owner, twin, hooks.of_layer(index))
        return ops.where(holds, hidden, 0.0)

    @property
    def activation_names(self) -> list[str]:
        stems, layers = ("messages", "heard", "neurons"), range(len(self.exchanges))
        return ["input", *(f"{stem}_{index}" for index in layers for stem in stems)]

    def solve_finite(self, model: Any, examples: list[Any], caps: list[int]) -> list[Ending]:
        batches = [model.task.batch_of([each], model.task.shape_of(each)) for each in examples]
        return solve_by_change(model, batches, caps)


class Exchange(keras.layers.Layer):
    def __init__(self, sizes: GraphModel, name: str) -> None:
        super().__init__(name=name)
        width, short, wide = sizes.hidden_dim, sizes.message_dim, sizes.mlp_dim
        self.summary = linear(width, short, "summary")
        self.message = linear(2 * width + short, short, "message", gain=1.4)
        self.edge = linear(2 * width + 2 * short, wide, "edge", gain=1.4)
        self.vote = linear(wide, short + sizes.count_dim, "vote")
        self.up = linear(wide + 2 * short + sizes.count_dim, wide, "up", gain=1.4)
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


def _over_node(reduce: Any, x: Tensor, owner: Tensor) -> Tensor:
    """At each position, `reduce` over all those of its node."""
    batch, length, width = ops.shape(x)
    nodes = ops.reshape(owner + length * ops.arange(batch)[:, None], (-1,))
    reduced = reduce(ops.reshape(x, (-1, width)), nodes, batch * length)
    return at_places(ops.reshape(reduced, (batch, length, width)), owner)


def _earlier_max(x: Tensor, owner: Tensor) -> Tensor:
    """The maximum of 0 and of the node's earlier edges. Each pass doubles how far back it looks."""
    place, length = _places(x), x.shape[1] or MAX_CELLS

    def back(x: Tensor, by: Any) -> Tensor:
        return at_places(x, ops.maximum(place - by, owner))

    x = back(ops.where((place == owner)[..., None], 0, ops.relu(x)), 1)
    bound = length.bit_length()
    passes = ops.sum(ops.cast(ops.max(place - owner) > 2 ** ops.arange(bound), "int32"))
    return bounded_loop(lambda i, x: ops.maximum(x, back(x, 2**i)), x, passes, bound)
