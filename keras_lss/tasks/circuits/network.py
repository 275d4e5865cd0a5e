"""A lookup model as it solves: its weights in NumPy, and its two formulas in float64.

The Keras layers in `layers/lookup.py` train these weights. Solving with them here needs no
backend, and in float64 the proof can bound the rounding of exactly what runs, on any machine and
in batches of any shape. `prove` also holds the layers to these formulas, on every case.

Its attention sees names alone, so it runs once for a circuit. `following.py` then computes a node
again only when one that it attends to has changed.
"""

import io
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from keras_lss.errors import InputError, located
from keras_lss.following import Memory, Positions, chunks, follow_change, ranges
from keras_lss.runtime import progress
from keras_lss.spec import ModelSpec, reading_weights
from keras_lss.tasks.base import Array, Ending
from keras_lss.tasks.circuits.circuit import ABSENT, MAX_OPERANDS, OPERATORS, Circuit
from keras_lss.tasks.circuits.names import code_bits, code_words, packed

if TYPE_CHECKING:  # `simulate` uses this file with no backend.
    from keras import Model

NORM_EPSILON = 1e-6  # As in the layers' `rms_norm`.

# So many at a time stay in the processor's cache.
NAMES_AT_A_TIME, _QUERIES, _CASES = 2_048, 256, 256
_REMEMBERED = 2**20
_VALUES_AT_A_TIME = 2**22  # Nodes times runs.
_VALUES_A_BATCH = 2**14
_CLEAR_OF_ROUNDING = 1e-12  # Of Σ|W|. Float64 moves a score by at most 1.5e-14 of that.


class Lookup:
    """Attention over the first `count` names:  score = code(asked) · W · code(name)."""

    def __init__(self, kernel: np.ndarray, capacity: int, count: int) -> None:
        self.kernel, self.count, self.words = kernel, count, code_words(capacity, count)

    def codes(self, names: np.ndarray) -> np.ndarray:
        return 1.0 - 2.0 * np.unpackbits(self.words[names, None].view(np.uint8), axis=1)

    def find(self, asked: np.ndarray) -> np.ndarray:
        """For each of `asked`, the first name of the highest score; ABSENT for ABSENT."""
        distinct = np.flatnonzero(np.bincount(asked[asked != ABSENT], minlength=1))
        found = np.full(self.count + 1, ABSENT, np.int32)
        found[distinct] = self.decode(distinct)
        for names, best, _ in self.scan(distinct[found[distinct] == ABSENT]):
            found[names] = best
        return found[asked]

    def decode(self, asked: np.ndarray) -> np.ndarray:
        """The name whose code is the signs of the query q = code(asked) · W, or else ABSENT.

        Of all vectors of ±1, q's own signs score highest against q: any other loses 2|qᵢ| wherever
        it differs. So a name with that code wins, and the other names need not be scored.
        """
        order = np.argsort(self.words[: self.count])
        words, least = self.words[order], _CLEAR_OF_ROUNDING * np.abs(self.kernel).sum()
        found = [np.zeros(0, int)]
        for names in chunks(asked, NAMES_AT_A_TIME):
            queries = self.codes(names) @ self.kernel
            signs = packed(queries < 0)
            places = np.searchsorted(words, signs) % self.count
            certain = (words[places] == signs) & (np.abs(queries) > least).all(axis=1)
            found.append(np.where(certain, order[places], ABSENT))
        return np.concatenate(found)

    def scan(
        self, asked: np.ndarray, rivals_only: bool = False
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Score every name. Yields some of `asked`, the first best name for each, and its score."""
        if not len(asked):
            return
        with progress.shown("scoring names", len(asked)):
            for names in chunks(asked, _QUERIES):
                queries = self.codes(names) @ self.kernel
                best, highest = np.zeros(len(names), int), np.full(len(names), -np.inf)
                for keys in chunks(np.arange(self.count), NAMES_AT_A_TIME):
                    scores = queries @ self.codes(keys).T
                    if rivals_only:
                        scores[names[:, None] == keys] = -np.inf
                    top = scores.max(axis=1)
                    higher = top > highest
                    best[higher], highest[higher] = keys[scores[higher].argmax(axis=1)], top[higher]
                progress.advance(len(names))
                yield names, best, highest


def rms_norm(x: np.ndarray) -> np.ndarray:
    return x / np.sqrt(np.vecdot(x, x)[:, None] / x.shape[1] + NORM_EPSILON)


def silu(x: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return x / (1 + np.exp(-x))


class Network:
    """`weight(name, shape)` gives a weight, named as the end of its path in a .keras file."""

    def __init__(self, spec: ModelSpec, weight: Callable[[str, tuple[int, int]], Array]) -> None:
        def get(name: str, rows: int, columns: int) -> np.ndarray:
            return np.asarray(weight(name, (rows, columns)), np.float32).astype(np.float64)

        self.empty, self.capacity = spec.task_table.modulus, spec.architecture.name_capacity
        hidden, wide = spec.architecture.hidden_dim, spec.architecture.mlp_dim
        slots = spec.task_table.max_operands
        symbols, operators = self.empty + 1, len(spec.task_table.signature.words or OPERATORS) + 1
        self.query = get("query/vars/0", code_bits(self.capacity), code_bits(self.capacity))
        self.embeddings = [
            get(f"node_embedding/vars/{index}", rows, hidden)
            for index, rows in enumerate((symbols, operators, operators))
        ]
        # The last row, which ABSENT picks, is zeros.
        self.states = np.vstack([get("anchor/vars/0", symbols, hidden), np.zeros(hidden)])
        self.value = get("value/vars/0", hidden, spec.architecture.value_dim)
        self.mixes = np.split(get("mix/vars/0", slots * spec.architecture.value_dim, hidden), slots)
        shapes = {"gate": (hidden, wide), "up": (hidden, wide), "down": (wide, hidden)}
        self.mlps = [
            [get(f"{mlp}/{name}/vars/0", *shape) for name, shape in shapes.items()]
            for mlp in map(_mlp_name, range(spec.architecture.num_mlps))
        ]
        self.read_out = get("read_out/vars/0", hidden, symbols)

        # A case is a node's six symbols, each plus one, read as the digits of a number.
        self._bases = np.array([symbols, operators, operators, *[symbols + 1] * MAX_OPERANDS])
        self._place_values = self._bases.prod() // self._bases.cumprod()
        self._memory = Memory(limit=_REMEMBERED)

    @classmethod
    def of(cls, model: "Model") -> Self:
        """With the weights that a Keras model holds now."""
        block = model.block
        layers = {"query": model.embedding.lookup.query, "value": block.value, "mix": block.mix}
        layers["read_out"] = model.head.read_out
        for index, mlp in enumerate(block.mlps):
            layers |= {f"{_mlp_name(index)}/{n}": getattr(mlp, n) for n in ("gate", "up", "down")}
        weights = {f"{name}/vars/0": layer.kernel for name, layer in layers.items()}
        weights["anchor/vars/0"] = model.anchor.table
        for index, table in enumerate(model.embedding.node_embedding.weights):
            weights[f"node_embedding/vars/{index}"] = table
        return cls(model.spec, lambda name, _: getattr(weights[name], "value", weights[name]))

    @classmethod
    def read(cls, path: Path, spec: ModelSpec) -> Self:
        """From a .keras file whose settings are `spec`."""
        import h5py

        def weight(name: str, shape: tuple[int, int]) -> np.ndarray:
            (stored,) = (file[entry] for entry in entries if f"/{entry}".endswith(f"/{name}"))
            if stored.shape != shape or stored.external or stored.is_virtual:
                raise ValueError(name)
            if not np.isfinite(array := stored[()].astype(np.float32)).all():
                raise InputError("is corrupt: some weights are not finite")
            return array

        entries: list[str] = []
        with located(path), reading_weights():
            file = h5py.File(io.BytesIO(zipfile.Path(path, "model.weights.h5").read_bytes()))
            file.visit(entries.append)
            return cls(spec, weight)

    def lookup(self, count: int) -> Lookup:
        return Lookup(self.query, self.capacity, count)

    def logits(self, symbols: np.ndarray) -> np.ndarray:
        """One iteration. `symbols` is [nodes, 6]: a literal, two operators, three values found."""
        return self.formula(symbols, np.asarray, rms_norm, silu)

    def formula(
        self,
        symbols: np.ndarray,
        exact: Callable[[np.ndarray], Array],
        norm: Callable[[Array], Array],
        activation: Callable[[Array], Array],
    ) -> Array:
        """The logits, in vectors that `exact` makes. The proof's carry a bound on their error."""
        equation, found = symbols.T[:MAX_OPERANDS] + 1, symbols.T[MAX_OPERANDS:]
        literal, first, second = (
            exact(table[rows]) for table, rows in zip(self.embeddings, equation, strict=True)
        )
        hidden = literal + first + second
        for values, mix in zip(found, self.mixes, strict=False):
            hidden = hidden + exact(self.states[values]) @ self.value @ mix
        for gate, up, down in self.mlps:
            normed = norm(hidden)
            hidden = hidden + (activation(normed @ gate) * (normed @ up)) @ down
        return norm(hidden) @ self.read_out

    def values(self, literals: np.ndarray, operators: np.ndarray, found: np.ndarray) -> np.ndarray:
        """The class of the highest logit. It remembers what it made of each case of six symbols.

        `literals` is [nodes, runs], `operators` [nodes, 2], and `found` [nodes, 3, runs].
        """
        places = self._place_values
        cases = np.einsum("nsr,s->nr", found, places[MAX_OPERANDS:]) + literals * places[0]
        cases += (operators @ places[1:MAX_OPERANDS] + places.sum())[:, None]
        return self._memory(self._computed, cases.ravel()).reshape(cases.shape).astype(np.int16)

    def _computed(self, cases: np.ndarray) -> np.ndarray:
        symbols = cases[:, None] // self._place_values % self._bases - 1
        return np.concatenate([self.logits(part).argmax(1) for part in chunks(symbols, _CASES)])


def _mlp_name(index: int) -> str:
    return f"swi_glu_{index}".removesuffix("_0")


def solve_circuits(model: "Model", circuits: Sequence[Circuit], caps: list[int]) -> list[Ending]:
    """The circuits run as one, whose parts do not touch."""
    literals = np.concatenate([circuit.literals for circuit in circuits])
    return _Wired(Network.of(model), circuits).run(literals[:, None], caps)


def solve_for_each(
    network: Network, circuit: Circuit, leaves: np.ndarray, cap: int
) -> Iterator[Ending]:
    """A run for each row of `leaves`, which takes the place of the circuit's first literals."""
    wired = _Wired(network, [circuit])
    for rows in chunks(leaves, max(1, _VALUES_AT_A_TIME // len(circuit))):
        literals = circuit.literals.astype(np.int16)[:, None].repeat(len(rows), axis=1)
        literals[: rows.shape[1]] = rows.T
        yield from wired.run(literals, [cap])


class _Wired:
    """Circuits end to end, with the node on which the learned attention lands for each slot."""

    def __init__(self, network: Network, circuits: Sequence[Circuit]) -> None:
        self.network = network
        self.operators = np.concatenate([circuit.operators for circuit in circuits])
        self.sizes = np.array([len(circuit) for circuit in circuits])
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.owner = np.repeat(np.arange(len(circuits)), self.sizes)

        # Equation i has the name i, so circuits of one size share their names, and one lookup.
        asked = np.concatenate([circuit.operands for circuit in circuits])
        found, nodes = np.empty_like(asked), len(asked)
        for size in np.unique(self.sizes).tolist():
            rows = (self.starts[self.sizes == size, None] + np.arange(size)).ravel()
            found[rows] = network.lookup(size).find(asked[rows])
        self.sources = np.where(found == ABSENT, nodes, found + self.starts[self.owner, None])

        self._readers = np.argsort(self.sources.ravel()) // MAX_OPERANDS
        self._counts = np.bincount(self.sources.ravel(), minlength=nodes)
        self._firsts = np.cumsum(self._counts) - self._counts

    def readers(self, nodes: Positions) -> Positions:
        """The nodes that attend to any of these."""
        return np.unique(self._readers[ranges(self._firsts[nodes], self._counts[nodes])])

    def run(self, literals: np.ndarray, caps: list[int]) -> list[Ending]:
        """`literals` is [nodes, runs]. Gives an ending for each circuit and run."""
        empty, (nodes, runs) = self.network.empty, literals.shape
        values = np.full((nodes + 1, runs), empty, np.int16)
        values[-1] = ABSENT  # What an absent slot finds.
        worth = 1 / self.sizes[self.owner]

        def step(stale: Positions) -> np.ndarray:
            parts = chunks(stale, max(1, _VALUES_A_BATCH // runs))
            cases = ((literals[at], self.operators[at], values[self.sources[at]]) for at in parts)
            old, new = values[stale], np.concatenate([self.network.values(*c) for c in cases])
            progress.advance(worth[stale] @ ((new != empty) & (old == empty)).sum(axis=1))
            values[stale] = new
            return new != old

        stale = np.arange(nodes)
        ends = follow_change(step, self.readers, stale, self.starts, np.array(caps), runs)
        found = (run for circuit in np.split(values[:-1], self.starts[1:]) for run in circuit.T)
        return [Ending(each, *end) for each, end in zip(found, ends, strict=True)]
