"""Solve in time that follows the work, for a model whose attention sees names alone.

The attention runs once for a circuit. After the first iteration, a node is computed again only
if a node that it attends to has just changed: any other would give the value it has. So the
values and the iteration counts are those of the plain loop.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from keras import ops

from keras_lss.circuits.circuit import ABSENT, MAX_OPERANDS, Circuit, Ints, stack
from keras_lss.circuits.inputs import model_inputs
from keras_lss.core.solution import Ending
from keras_lss.runtime import progress
from keras_lss.runtime.backend import Tensor, accelerator_bytes

# Nodes are computed in batches of these sizes, each of which is compiled once.
_CPU_BATCHES = (8, 64, 512)
_ACCELERATOR_BATCHES = (64, 4_096, 131_072)
_LOOKUP_SHARE = 0.5  # Of the progress shown.


def solve_incrementally(model: Any, circuits: list[Circuit], caps: list[int]) -> list[Ending]:
    """The circuits run as one, whose parts do not touch."""
    sizes = np.array([len(circuit) for circuit in circuits])
    starts, total = np.cumsum(sizes) - sizes, sizes.sum()
    owner = np.repeat(np.arange(len(circuits)), sizes)
    sources = _attended(model, circuits)
    sources = np.where(sources == ABSENT, total, sources + starts[owner, None])
    readers = _Readers(sources)
    equations = np.concatenate([np.column_stack([c.literals, c.operators]) for c in circuits])
    compute = node_values(model)

    values = np.append(np.full(total, model.empty, np.int32), np.int32(ABSENT))  # For absent slots.
    node_caps, soonest_cap = np.array(caps)[owner], min(caps)
    last_change = np.zeros(len(circuits), int)
    worth = (1 - _LOOKUP_SHARE) / sizes[owner]
    stale, iteration = np.arange(total), 1
    while len(stale):
        new = compute(np.concatenate([equations[stale], values[sources[stale]]], axis=1))
        old = values[stale]
        changed = stale[new != old]
        values[stale] = new
        last_change[owner[changed]] = iteration
        progress.advance(worth[changed[old[new != old] == model.empty]].sum())
        stale, iteration = readers.of(changed), iteration + 1
        if iteration > soonest_cap:
            stale = stale[node_caps[stale] >= iteration]

    return [
        Ending(values[start : start + size], min(last + 1, cap), last < cap)
        for start, size, last, cap in zip(starts, sizes, last_change.tolist(), caps, strict=True)
    ]


def _attended(model: Any, circuits: list[Circuit]) -> Ints:
    """[all nodes, 3]: the node of its circuit on which the learned attention lands, for each slot.

    Circuits of one size have the same names, so the attention runs once for them all.
    """
    finder, by_size = NameFinder(model), defaultdict(list)
    found: dict[int, Ints] = {}
    for index, circuit in enumerate(circuits):
        by_size[len(circuit)].append(index)
    for indices in by_size.values():
        inputs = model_inputs(stack([circuits[index] for index in indices]))
        worth = _LOOKUP_SHARE * len(indices)
        places = finder.find(inputs["operand_names"], inputs["names"][0], worth)
        found |= dict(zip(indices, places, strict=True))
    return np.concatenate([found[index] for index in range(len(circuits))])


class _Readers:
    """The nodes that attend to each node."""

    def __init__(self, sources: np.ndarray) -> None:
        self._readers = np.argsort(sources.ravel(), kind="stable") // MAX_OPERANDS
        self._counts = np.bincount(sources.ravel(), minlength=len(sources))
        self._ends = np.cumsum(self._counts)

    def of(self, nodes: np.ndarray) -> np.ndarray:
        counts = self._counts[nodes]
        shifts = (self._ends[nodes] - counts.cumsum()).repeat(counts)
        return np.unique(self._readers[shifts + np.arange(len(shifts))])


def node_logits(model: Any, symbols: Tensor, **options: Any) -> Any:
    """`symbols` is [nodes, 6]: a literal, two operators, and the values that the slots found."""
    parts = symbols[:, 0], symbols[:, 1:MAX_OPERANDS], symbols[:, MAX_OPERANDS:]
    return model.recurrence.logits_from_symbols(*parts, **options)


def node_values(model: Any) -> Callable[[Ints], Ints]:
    """From the symbols of any number of nodes to what the network makes of each."""
    batches = _CPU_BATCHES if accelerator_bytes() is None else _ACCELERATOR_BATCHES
    compiled = model.compiled_functions.get(
        "node_values", lambda symbols: ops.argmax(node_logits(model, symbols), axis=-1)
    )

    def compute(symbols: Ints) -> Ints:
        results = []
        for start in range(0, len(symbols), batches[-1]):
            part = symbols[start : start + batches[-1]]
            padded = np.zeros((min(n for n in batches if n >= len(part)), part.shape[1]), np.int32)
            padded[: len(part)] = part
            results.append(compiled(padded))
        return np.concatenate([np.asarray(result) for result in results])[: len(symbols)]

    return compute


# Run the attention that sees names alone over a circuit of any size, a tile at a time.
# Queries and keys in a tile. The first serves small circuits.
_CPU_TILES = ((128, 128), (256, 2_048))
_ACCELERATOR_TILES = ((256, 256), (4_096, 32_768))


class NameFinder:
    def __init__(self, model: Any) -> None:
        lookup, code = model.block.lookup, model.name_code
        self._tiles = _CPU_TILES if accelerator_bytes() is None else _ACCELERATOR_TILES
        self._encode = model.compiled_functions.get("codes", lambda names: code(names))
        self._find = model.compiled_functions.get("find", lookup.find)

    def find(self, asked: Ints, names: Ints, worth: float) -> Ints:
        """For each of `asked`, the place in `names` that scores highest; ABSENT for ABSENT.

        A name that several slots ask for is scored once. `worth` is the progress that this makes.
        """
        distinct, inverse = np.unique(np.append(asked, ABSENT), return_inverse=True)
        queries, keys = self.tile_shape(len(names))
        key_tiles = list(self.codes(names, keys))
        found: list[np.ndarray] = [np.array([ABSENT])]
        tiles = -(-(len(distinct) - 1) // queries)
        for codes in self.codes(distinct[1:], queries):
            results = [self._find(codes, tile) for tile in key_tiles]
            places, scores = (np.stack([np.asarray(r[part]) for r in results]) for part in (0, 1))
            winner = scores.argmax(axis=0)
            found.append(winner * keys + places[winner, np.arange(queries)])
            progress.advance(worth / tiles)
        progress.advance(0 if tiles else worth)
        return np.concatenate(found)[inverse[:-1]].reshape(asked.shape).astype(np.int32)

    def tile_shape(self, nodes: int) -> tuple[int, int]:
        return self._tiles[nodes > 2 * self._tiles[0][1]]

    def codes(self, names: np.ndarray, size: int) -> Iterator[Tensor]:
        """The codes of `names`, `size` at a time, with padding in the last."""
        padded = np.full(-(-len(names) // size) * size, ABSENT, np.int32)
        padded[: len(names)] = names
        return map(self._encode, padded.reshape(-1, size))
