"""The graph block's part in `following.py`.

A node's positions can be computed alone, from their own values and the messages that they hear.
With one layer and no counts, a position's next value depends only on which kinds of edge its node
has. So the network's output for each case can be remembered, and `proof/` can check them all.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from keras import Model, ops

from keras_lss.following import Memory, Positions, distinct, follow_change, ranges
from keras_lss.layers.basics import NORM_EPSILON, Hooks
from keras_lss.runtime.backend import Tensor
from keras_lss.tasks.base import ABSENT, Ending
from keras_lss.tasks.graphs.graph import Graph

_LENGTHS = (128, 4_096)  # In which the layers are called, unless a hub needs more.
_SET_BITS = 48  # A set of codes or of kinds is the bits of one number.
_MANY = 256  # Contexts are numbered in one byte.
_KERNELS = ("summary", "message", "edge", "vote", "up", "down")


class GraphNetwork:
    """The formulas of a graph block with one layer and no counts, in float64.

    A position's code is symbol · classes + value. The formulas allow any leading axes.
    """

    def __init__(self, model: Model) -> None:
        (exchange,), self.classes = model.block.exchanges, model.empty + 1
        layers = {name: getattr(exchange, name) for name in _KERNELS}
        layers["read_out"] = model.head.read_out
        self.kernels = {name: _float64(layer.kernel) for name, layer in layers.items()}
        inputs, states = _float64(model.embedding.table), _float64(model.anchor.table)
        slots = model.task.slots_in({"symbol": np.arange(len(inputs))})
        self.is_slot = slots.repeat(self.classes)  # Any other position has no state.
        self.hidden = np.concatenate(inputs[:, None] + slots[:, None, None] * states)
        self.normed = self.hidden / np.sqrt((self.hidden**2).mean(1, keepdims=True) + NORM_EPSILON)

    @staticmethod
    def describes(model: Model) -> bool:
        block, first = model.block, model.block.exchanges[0]
        plain = (block.num_layers, model.spec.architecture.count_dim) == (1, 0)
        in_float32 = first.compute_dtype == "float32"
        return plain and in_float32 and block.state_in_slots and model.is_as_built

    def times(self, x: np.ndarray, kernel: str) -> np.ndarray:
        return x @ self.kernels[kernel]

    def context(self, code: int, node: int, codes: tuple[int, ...]) -> np.ndarray:
        """Of a position, from its code, its node's, and those of all its node's positions."""
        summary = self.times(self.normed[..., codes, :], "summary").max(axis=-2)
        return np.concatenate([self.normed[..., code, :], self.normed[..., node, :], summary], -1)

    def edge(self, context: np.ndarray, twin_context: np.ndarray) -> np.ndarray:
        heard = np.maximum(self.times(twin_context, "message"), 0)
        return np.maximum(self.times(np.concatenate([context, heard], -1), "edge"), 0)

    def logits(self, codes: np.ndarray | int, around: np.ndarray) -> np.ndarray:
        """`around` is an edge and two maxima of votes. The head's norm only scales these logits."""
        up, down, read_out = (self.kernels[name] for name in ("up", "down", "read_out"))
        neurons = np.maximum(around @ up, 0)
        return (self.hidden @ read_out).take(codes, axis=0) + neurons @ (down @ read_out)


def _float64(weight: Tensor) -> np.ndarray:
    return np.asarray(weight.numpy(), np.float64)


def solve_graphs(model: Model, graphs: Sequence[Graph], caps: list[int]) -> list[Ending]:
    """Solve graphs with the graph block."""
    codes = model.spec.input_symbols * (model.empty + 1)
    if GraphNetwork.describes(model) and codes <= _SET_BITS:
        with suppress(_TooManyKindsError):
            return _Remembering(model, graphs).solve(caps)
    return _InLayers(model, graphs).solve(caps)


class _TooManyKindsError(Exception):
    pass


class _Part(NamedTuple):
    """Some whole nodes."""

    positions: Positions
    firsts: np.ndarray  # Where each node starts in `positions`.
    sizes: np.ndarray


class _Graphs:
    """Graphs that lie end to end, as one. A subclass computes the positions of whole nodes."""

    chunk: int  # About so many positions are computed at once.

    def __init__(self, model: Model, graphs: Sequence[Graph]) -> None:
        layouts, counts = [graph.layout for graph in graphs], [len(g.names) for g in graphs]
        self.model, self.first_nodes = model, np.cumsum([0, *counts[:-1]])
        self.firsts = np.cumsum([0, *(len(layout.twin) for layout in layouts[:-1])])
        shifts = list(zip(layouts, self.firsts, self.first_nodes.tolist(), counts, strict=True))
        self.symbol = np.concatenate([layout.symbol for layout in layouts])
        self.twin = np.concatenate([layout.twin + int(first) for layout, first, _, _ in shifts])
        self.neighbour = np.concatenate([layout.neighbour + node for layout, _, node, _ in shifts])
        self.starts = np.concatenate([each.places[:n] + first for each, first, _, n in shifts])
        self.sizes = np.diff(self.starts, append=len(self.twin))
        self.values = np.full(len(self.twin), model.empty, np.int32)
        self.every_node = np.ones(len(self.sizes), bool)

    def send(self, layer: int, part: _Part) -> None:
        """Bring up to date the messages that these nodes send in this layer."""
        raise NotImplementedError

    def next_values(self, part: _Part) -> np.ndarray:
        raise NotImplementedError

    def solve(self, caps: list[int]) -> list[Ending]:
        """The loop follows whole nodes."""
        stale = self._readers(np.arange(len(self.sizes)))
        ends = follow_change(self._step, self._readers, stale, self.first_nodes, np.array(caps))
        values = np.split(self.values, self.firsts[1:])
        return [Ending(each, *end) for each, end in zip(values, ends, strict=True)]

    def _step(self, nodes: Positions) -> np.ndarray:
        changed = []
        for part in self._parts(nodes):  # Other nodes hear messages, and never read values.
            new = self.next_values(part)
            differs = new != self.values.take(part.positions)
            changed.append(np.logical_or.reduceat(differs, part.firsts))
            self.values[part.positions] = new
        return np.concatenate(changed)

    def _readers(self, nodes: Positions) -> Positions:
        for layer in range(self.model.spec.architecture.num_layers):
            nodes = np.sort(distinct(self._hearers(layer, nodes), self.every_node))
        return nodes

    def _hearers(self, layer: int, nodes: Positions) -> Iterator[Positions]:
        for part in self._parts(nodes):
            self.send(layer, part)
            yield self.neighbour.take(part.positions)

    def _parts(self, nodes: Positions) -> Iterator[_Part]:
        ends, at = self.sizes[nodes].cumsum(), 0
        while at < len(nodes):
            to = max(ends.searchsorted(self.chunk + (at and ends[at - 1]), "right"), at + 1)
            starts, sizes, at = self.starts[nodes[at:to]], self.sizes[nodes[at:to]], to
            yield _Part(ranges(starts, sizes), sizes.cumsum() - sizes, sizes)


class _InLayers(_Graphs):
    """Any graph block, in Keras. Each layer's messages are kept."""

    chunk = _LENGTHS[-1]

    def __init__(self, model: Model, graphs: Sequence[Graph]) -> None:
        super().__init__(model, graphs)
        sizes = model.spec.architecture
        self.messages = np.zeros((sizes.num_layers, len(self.twin), sizes.message_dim), np.float32)
        self.passes = [
            model.compiled_functions.get(("graph_pass", layer), partial(_pass, model, layer))
            for layer in range(sizes.num_layers + 1)
        ]

    def send(self, layer: int, part: _Part) -> None:
        self.messages[layer, part.positions] = self._computed(layer, part)

    def next_values(self, part: _Part) -> np.ndarray:
        return self._computed(len(self.messages), part)

    def _computed(self, layer: int, part: _Part) -> np.ndarray:
        count = len(part.positions)
        length = next((n for n in _LENGTHS if n >= count), 1 << count.bit_length())
        at, owner = (np.resize(x, length) for x in (part.positions, part.firsts.repeat(part.sizes)))
        inputs = np.where(np.arange(length) < count, self.symbol[at], ABSENT), owner
        heard = self.messages[:layer, self.twin[at]]
        found = self.passes[layer](*np.array(inputs, np.int32), self.values[at], heard)
        return np.asarray(found)[:count]


def _pass(
    model: Model, layer: int, symbol: Tensor, owner: Tensor, values: Tensor, heard: Tensor
) -> Tensor:
    """Given what the earlier layers hear: this one's messages, or past the last, the new values."""
    sent: dict[str, Tensor] = {}
    hooks = {
        f"heard_{i}": partial(lambda i, own: ops.cast(heard[i][None], own.dtype), i)
        for i in range(layer)
    }
    hooks[f"messages_{layer}"] = partial(sent.setdefault, "messages")
    inputs = {"symbol": symbol[None], "owner": owner[None], "twin": owner[None]}
    prepared = model.encode(inputs)
    logits, *_ = model.iterate(prepared, model.hold(prepared, values[None]), hooks=Hooks(hooks))
    return (sent["messages"] if sent else ops.argmax(logits, axis=-1))[0]


class _Remembering(_Graphs):
    """A `GraphNetwork`, which computes each case once. Things are numbered as they are met.

    A view is a node's code and the set of its positions' codes. A context is a view and one of
    those codes. A kind of edge is the contexts of its two halves, and each view numbers its own.
    A case is a position's kind, the set of the kinds before it, and the set of all at its node.
    """

    chunk = 32_768  # So many stay in the processor's cache.

    def __init__(self, model: Model, graphs: Sequence[Graph]) -> None:
        super().__init__(model, graphs)
        self.network = GraphNetwork(model)
        self.halves = np.zeros(len(self.twin), "<u2")  # The numbers of two contexts, a byte each.
        self.heard, self.own = self.halves.view(np.uint8).reshape(-1, 2).T
        self.contexts: list[tuple[int, np.ndarray, int]] = []  # A view, a context and a code.
        self.context_of = np.zeros((_MANY, _SET_BITS), np.uint8)  # By view and code.
        self.kind_of = np.full(_MANY * _MANY, ABSENT, np.int16)  # By two contexts.
        self.counts: list[int] = []  # Of each view's kinds.
        self.views, self.cases = Memory(2), Memory(2, room=len(self.twin) // 4)
        # For each kind: its code, its edge, and the highest votes of each set within its byte.
        wide, short = self.network.kernels["vote"].shape
        self.codes, self.edges = np.zeros(_MANY * 64, int), np.zeros((_MANY * 64, wide))
        self.highest = np.zeros((_MANY * 8, 256, short))

    def send(self, layer: int, part: _Part) -> None:
        codes = self.symbol.take(part.positions) * np.int64(self.network.classes)
        codes += self.values.take(part.positions)
        present = np.bitwise_or.reduceat(1 << codes, part.firsts)
        views = self.views(np.vectorize(self._new_view, [int]), codes[part.firsts], present)
        contexts = self.context_of.take((views * _SET_BITS).repeat(part.sizes) + codes)
        self.own[part.positions] = self.heard[self.twin.take(part.positions)] = contexts

    def next_values(self, part: _Part) -> np.ndarray:
        halves = self.halves.take(part.positions)
        if (kinds := self.kind_of.take(halves)).min() == ABSENT:
            for new in np.unique(halves[kinds == ABSENT]).tolist():
                self.kind_of[new] = self._new_kind(*divmod(new, _MANY))
            kinds = self.kind_of.take(halves)
        bits = np.int64(1) << (kinds & 63)
        every = np.bitwise_or.reduceat(bits, part.firsts).repeat(part.sizes)
        bits[part.firsts] = 0  # The node itself is none of the earlier edges.
        places = (np.arange(len(bits)) - part.firsts.repeat(part.sizes)).astype(np.int32)
        before = np.append(0, bits[:-1]) * (places > 0)
        for power in range(int(part.sizes.max() - 2).bit_length()):  # Each looks twice as far back.
            before[2**power :] |= before[: -(2**power)] * (places[2**power :] > 2**power)
        return self.cases(self._new_values, every | np.int64(kinds) << _SET_BITS, before)

    def _new_view(self, node: int, present: int) -> int:
        view, codes = len(self.counts), tuple(c for c in range(_SET_BITS) if present >> c & 1)
        if len(self.contexts) + len(codes) > _MANY:
            raise _TooManyKindsError
        self.context_of[view, codes] = np.arange(len(codes)) + len(self.contexts)
        self.contexts += [(view, self.network.context(code, node, codes), code) for code in codes]
        self.counts.append(0)
        self.highest[8 * view : 8 * view + 8] = -np.inf
        return view

    def _new_kind(self, own: int, twin: int) -> int:
        view, context, code = self.contexts[own]
        if (bit := self.counts[view]) == _SET_BITS:
            raise _TooManyKindsError
        kind, self.counts[view] = 64 * view + bit, bit + 1
        edge = self.network.edge(context, self.contexts[twin][1])
        self.codes[kind], self.edges[kind] = code, edge
        highest, sets = self.highest[kind // 8], 2 ** (kind % 8)
        highest[sets : 2 * sets] = np.maximum(highest[:sets], self.network.times(edge, "vote"))
        return kind

    def _new_values(self, keys: np.ndarray, before: np.ndarray) -> np.ndarray:
        kinds, sets = keys >> _SET_BITS, np.stack([before, keys % 2**_SET_BITS], axis=1)
        places = np.arange((max(self.counts) + 7) // 8)[:, None, None]
        rows = ((kinds // 64 * 8)[:, None] + places) * 256 + (sets >> 8 * places & 255)
        maxima = self.highest.reshape(-1, self.highest.shape[-1]).take(rows, axis=0).max(axis=0)
        earlier, every = np.maximum(maxima[:, 0], 0), maxima[:, 1]
        around = np.hstack([self.edges.take(kinds, axis=0), earlier, every])
        codes = self.codes[kinds]
        return self.network.logits(codes, around).argmax(axis=1) * self.network.is_slot[codes]
