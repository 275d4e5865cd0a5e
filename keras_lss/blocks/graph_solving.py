"""The graph block's part in `core/following.py`.

Each layer's messages are remembered. So a node's positions can be computed alone, from their own
values and the messages that they hear, and only when one of those may have changed.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from keras import ops

from keras_lss.core.following import Network, follow_change, ranges
from keras_lss.layers.basics import Hooks
from keras_lss.tasks.base import ABSENT, Batch, Ending

_CHUNKS = (128, 4_096)  # The lengths in which the network is called, unless a hub needs more.


def solve_by_change(model: Any, graphs: list[Batch], caps: list[int]) -> list[Ending]:
    """The graphs lie end to end, as one."""
    settings, lengths = model.spec.architecture, [graph["symbol"].size for graph in graphs]
    ends = np.cumsum(lengths, dtype=np.int32)
    symbol, owner, twin = (np.concatenate([g[key][0] for g in graphs]) for key in settings.needs)
    owner, twin = (field + (ends - lengths).repeat(lengths) for field in (owner, twin))
    sizes, values = np.bincount(owner), np.full(len(symbol), model.empty, np.int32)
    messages = np.zeros((settings.num_layers, len(symbol), settings.message_dim), np.float32)
    passes = [
        model.compiled_functions.get(("graph_pass", layer), partial(_pass, model, layer))
        for layer in range(settings.num_layers + 1)
    ]

    def computed(layer: int, positions: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for part in _whole_nodes(positions, owner):
            length = next((n for n in _CHUNKS if n >= len(part)), 1 << len(part).bit_length())
            place, at = np.arange(length), np.resize(part, length)
            inputs = np.where(place < len(part), symbol[at], ABSENT), place - at + owner[at]
            heard = messages[:layer, twin[at]]
            found = passes[layer](*np.array(inputs, np.int32), values[at], heard)
            yield part, np.asarray(found)[: len(part)]

    def of_nodes(positions: np.ndarray) -> np.ndarray:
        nodes = np.sort(owner[positions])
        nodes = nodes[np.diff(nodes, prepend=ABSENT) > 0]
        return ranges(nodes, sizes[nodes])

    def readers(changed: np.ndarray) -> np.ndarray:
        stale = of_nodes(changed)
        for layer, sent in enumerate(messages):
            for part, new in computed(layer, stale):
                sent[part] = new
            stale = of_nodes(twin[stale])
        return stale

    def step(stale: np.ndarray) -> np.ndarray:
        return np.concatenate([new for _, new in computed(len(messages), stale)])

    network = Network(step, readers, lambda stale: ends.searchsorted(stale, "right"))
    endings = follow_change(network, values, readers(np.arange(len(values))), np.array(caps))
    return list(map(Ending, np.split(values, ends[:-1]), *(each.tolist() for each in endings)))


def _whole_nodes(positions: np.ndarray, owner: np.ndarray) -> Iterator[np.ndarray]:
    """In chunks that split no node."""
    bounds, at = np.append(np.flatnonzero(owner[positions] == positions), len(positions)), 0
    while at < len(bounds) - 1:
        to = max(int(np.searchsorted(bounds, bounds[at] + _CHUNKS[-1], "right")) - 1, at + 1)
        yield positions[bounds[at] : bounds[to]]
        at = to


def _pass(model: Any, layer: int, symbol: Any, owner: Any, values: Any, heard: Any) -> Any:
    """Given what the earlier layers hear: this one's messages, or past the last, the new values."""
    sent: dict[str, Any] = {}
    hooks: dict[str, Any] = {
        f"heard_{i}": partial(lambda i, own: ops.cast(heard[i][None], own.dtype), i)
        for i in range(layer)
    }
    hooks[f"messages_{layer}"] = partial(sent.setdefault, "messages")
    inputs = {"symbol": symbol[None], "owner": owner[None], "twin": owner[None]}
    prepared = model.encode(inputs)
    logits, *_ = model.iterate(prepared, model.hold(prepared, values[None]), hooks=Hooks(hooks))
    return (sent["messages"] if sent else ops.argmax(logits, axis=-1))[0]
