"""Seeded random circuits. With its defaults, `Sampler` is the authors' generator."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from keras_lss.errors import InputError
from keras_lss.runtime.machine import MAX_NODES
from keras_lss.tasks.circuits.circuit import (
    ABSENT,
    MAX_OPERANDS,
    MODULUS,
    OPERATORS,
    Batch,
    Circuit,
    Ints,
    Signature,
    blank_batch,
)

Shape = Literal["random", "chain", "wide"]

LEAVES = 6
WIDE_DEPTH = 2
_SMALLEST_VOCABULARY = 128
_NODES_AT_A_TIME = 2**17
_LARGEST_DRAWN_BY_NODE = 20_000  # Changing this would change the circuits that a seed gives.


@dataclass(frozen=True)
class Sampler:
    """Leaves come first; every later node draws its operands from the nodes before it."""

    nodes: int
    leaves: int = LEAVES
    signature: Signature = field(default_factory=Signature)
    operators: Sequence[str] = OPERATORS  # Those of the signature's that are drawn.
    max_depth: int | None = None
    spine: int = 0  # This many nodes after the leaves each read the node before them.
    operand_weights: Sequence[float] = (1, 1, 1)  # Odds of one, two and three operands.
    repeats: float = 0.0  # The chance that an operand repeats an earlier one, as in a * a.

    def sample(self, rng: np.random.Generator, count: int) -> tuple[Batch, Ints]:
        """Draw `count` circuits at once. Returns them and their nodes' depths."""
        batch = self._leaves(rng, count)
        leaves = min(self.leaves, self.nodes)
        rows = np.arange(count)
        depth = np.zeros((count, self.nodes), np.int32)
        # pool[row, :size[row]] lists the nodes that are shallow enough to be operands.
        pool = np.tile(np.arange(self.nodes), (count, 1))
        size = np.full(count, leaves)
        wanted = self._operand_counts(rng, (self.nodes, count))

        for node in range(leaves, self.nodes):
            picks, used = self._picks(rng, size, wanted[node], node < leaves + self.spine)
            operands = pool[rows[:, None], picks * used]
            batch["operands"][:, node] = np.where(used, operands, ABSENT)
            depth[:, node] = 1 + (depth[rows[:, None], operands] * used).max(axis=1)
            pool[rows, size] = node
            size += depth[:, node] < (self.max_depth or self.nodes)
        return self._with_operators(rng, batch), depth

    def sample_without_depth_limit(self, rng: np.random.Generator) -> Batch:
        """One circuit. Every earlier node is then a candidate, so all nodes draw at once."""
        batch = self._leaves(rng, 1)
        nodes = np.arange(self.leaves, self.nodes)
        for part, on_spine in ((nodes[: self.spine], True), (nodes[self.spine :], False)):
            picks, used = self._picks(rng, part, self._operand_counts(rng, part.shape), on_spine)
            batch["operands"][0, part] = np.where(used, picks, ABSENT)
        return self._with_operators(rng, batch)

    def _leaves(self, rng: np.random.Generator, count: int) -> Batch:
        batch, leaves = blank_batch(count, self.nodes), min(self.leaves, self.nodes)
        batch["literals"][:, :leaves] = rng.integers(self.signature.modulus, size=(count, leaves))
        return batch

    def _operand_counts(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        weights = self.operand_weights[: self.signature.max_operands]
        return rng.choice(len(weights), shape, p=np.divide(weights, sum(weights))) + 1

    def _picks(
        self, rng: np.random.Generator, size: np.ndarray, wanted: np.ndarray, on_spine: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each of `size`: three places below it, and which of them are used."""
        picks = _distinct_picks(rng, size, last_first=on_spine)
        used = np.arange(MAX_OPERANDS) < np.minimum(wanted, size)[:, None]
        if on_spine:  # Let the deep operand take any slot.
            order = np.argsort(np.where(used, rng.random(used.shape), np.inf))
            picks = np.take_along_axis(picks, order, axis=1)
        if self.repeats:
            for slot in range(1, MAX_OPERANDS):
                earlier = picks[np.arange(len(size)), rng.integers(slot, size=len(size))]
                repeat = rng.random(len(size)) < self.repeats
                picks[repeat, slot] = earlier[repeat]
        return picks, used

    def _with_operators(self, rng: np.random.Generator, batch: Batch) -> Batch:
        codes = [(self.signature.words or OPERATORS).index(name) for name in self.operators]
        operators = rng.choice(codes, batch["operators"].shape)
        batch["operators"][:] = np.where(batch["operands"][..., 1:] == ABSENT, ABSENT, operators)
        return batch


def _distinct_picks(rng: np.random.Generator, size: np.ndarray, last_first: bool) -> np.ndarray:
    """Three distinct uniform draws below each `size`; those past the size-th mean nothing."""
    bounds = np.maximum(size - np.arange(MAX_OPERANDS)[:, None], 1)
    first, second, third = rng.integers(bounds)
    if last_first:
        first = size - 1
    # Each draw is from a range shorter by one, and steps over the ones already taken.
    second += second >= first
    third += third >= np.minimum(first, second)
    third += third >= np.maximum(first, second)
    return np.stack([first, second, third], axis=1)


def _shaped(base: Sampler, shape: Shape, depth: int | None) -> Sampler:
    nodes = base.nodes
    if shape == "chain":
        if depth is not None:
            raise InputError("a chain's depth follows from its size; use the shape 'random'")
        depth = max(nodes - base.leaves, nodes // 2)
    elif shape == "wide":
        base = replace(base, leaves=max(1, nodes // 2), max_depth=WIDE_DEPTH)
    elif shape != "random":
        raise InputError(f"unknown shape {shape!r}; choose random, chain or wide")
    if depth is None:
        return base
    if not 0 <= depth < nodes:
        raise InputError(f"depth {depth} is impossible with {nodes} nodes (0 to {nodes - 1})")
    leaves = min(base.leaves, nodes - depth) if depth else nodes
    return replace(base, leaves=leaves, spine=depth, max_depth=depth)


def generate(
    nodes: int,
    count: int = 1,
    *,
    shape: Shape = "random",
    depth: int | None = None,
    seed: int = 0,
    modulus: int = MODULUS,
    operators: Sequence[str] = OPERATORS,
    leaves: int = LEAVES,
) -> Iterator[Circuit]:
    """Yield random arithmetic circuits.

        (circuit,) = generate(128, seed=1)

    Args:
        nodes: The size of each circuit.
        count: How many. A larger count only adds to the same circuits.
        shape: `random` is the authors' test distribution. In a `chain`, every node after the
            leaves reads the one before it. A `wide` circuit is half leaves, and at most two deep.
        depth: If it is given, each circuit has exactly this depth.
        seed: The same seed and size give the same circuits.
        modulus: The number of symbols.
        operators: Those to draw from.
        leaves: How many nodes are literals.
    """
    if modulus < 1:
        raise InputError(f"the modulus must be positive, not {modulus:,}")
    base = Sampler(nodes, leaves, Signature(modulus), arithmetic_operators(operators))
    return draw(base, count, shape, depth, seed)


def arithmetic_operators(words: Sequence[str]) -> tuple[str, ...]:
    if not words or not set(words) <= set(OPERATORS):
        raise InputError(f"operators must be among {', '.join(OPERATORS)}, not {list(words)}")
    return tuple(words)


def draw(
    base: Sampler, count: int, shape: Shape, depth: int | None, seed: int, exact: bool = False
) -> Iterator[Circuit]:
    """`generate`, for any task. It checks its arguments at once, and draws on demand.

    With `exact`, it refuses a number of leaves that the other arguments overrule.
    """
    if not 1 <= base.nodes <= MAX_NODES:
        raise InputError(f"a circuit has 1 to {MAX_NODES:,} nodes, not {base.nodes:,}")
    if base.leaves < 1 or count < 0 or seed < 0:
        raise InputError("leaves must be at least 1, and count and seed at least 0")
    sampler = _shaped(base, shape, depth)
    if exact and (found := min(sampler.leaves, base.nodes)) != base.leaves:
        raise InputError(
            f"--leaves {base.leaves} cannot be met: a circuit of {base.nodes:,} nodes, with this "
            f"shape and depth, has {found:,}"
        )
    return _circuits(sampler, count, np.random.default_rng([seed, base.nodes]))


def _circuits(sampler: Sampler, count: int, rng: np.random.Generator) -> Iterator[Circuit]:
    nodes, signature = sampler.nodes, sampler.signature
    unlimited = sampler.max_depth in (None, nodes - sampler.leaves)
    at_once = unlimited and nodes > _LARGEST_DRAWN_BY_NODE
    # Whole chunks of a fixed size: a larger count extends the list and changes none of it.
    chunk = 1 if at_once else min(256, max(1, _NODES_AT_A_TIME // nodes))
    for start in range(0, count, chunk):
        batch = (
            sampler.sample_without_depth_limit(rng) if at_once else sampler.sample(rng, chunk)[0]
        )
        for row in range(min(chunk, count - start)):
            numbers = rng.choice(max(nodes, _SMALLEST_VOCABULARY), nodes, replace=False)
            yield Circuit(
                names=tuple(f"x_{number}" for number in numbers.tolist()),
                modulus=signature.modulus,
                words=signature.words,
                **{key: array[row] for key, array in batch.items()},
            )
