"""Seeded random circuits. With its defaults, `Distribution` is the authors' generator."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from keras_lss.circuits.circuit import (
    ABSENT,
    MAX_OPERANDS,
    MODULUS,
    OPERATORS,
    Batch,
    Circuit,
    Ints,
    blank_batch,
)
from keras_lss.errors import InputError
from keras_lss.limits import MAX_NODES

Shape = Literal["random", "chain", "wide"]

LEAVES = 6
WIDE_DEPTH = 2
_SMALLEST_VOCABULARY = 128
_NODES_AT_A_TIME = 2**17


@dataclass(frozen=True)
class Distribution:
    """Leaves come first; every later node draws its operands from the nodes before it."""

    nodes: int
    leaves: int = LEAVES
    modulus: int = MODULUS
    operators: Sequence[str] = OPERATORS
    max_depth: int | None = None
    spine: int = 0  # This many nodes after the leaves each read the node before them.
    operand_weights: Sequence[float] = (1, 1, 1)  # Odds of one, two and three operands.
    repeats: float = 0.0  # The chance that an operand repeats an earlier one, as in a * a.

    def sample(self, rng: np.random.Generator, count: int) -> tuple[Batch, Ints]:
        """Draw `count` circuits at once. Returns them and their nodes' depths."""
        batch = blank_batch(count, self.nodes)
        leaves = min(self.leaves, self.nodes)
        batch["literals"][:, :leaves] = rng.integers(self.modulus, size=(count, leaves))

        rows = np.arange(count)
        depth = np.zeros((count, self.nodes), np.int32)
        # pool[row, :size[row]] lists the nodes that are shallow enough to be operands.
        pool = np.tile(np.arange(self.nodes), (count, 1))
        size = np.full(count, leaves)
        odds = np.divide(self.operand_weights, sum(self.operand_weights))
        wanted = rng.choice(MAX_OPERANDS, (self.nodes, count), p=odds) + 1

        for node in range(leaves, self.nodes):
            on_spine = node < leaves + self.spine
            picks = _distinct_picks(rng, size, last_first=on_spine)
            used = np.arange(MAX_OPERANDS) < np.minimum(wanted[node], size)[:, None]
            if on_spine:  # Let the deep operand take any slot.
                order = np.argsort(np.where(used, rng.random(used.shape), np.inf))
                picks = np.take_along_axis(picks, order, axis=1)
            if self.repeats:
                for slot in range(1, MAX_OPERANDS):
                    earlier = picks[rows, rng.integers(slot, size=count)]
                    repeat = rng.random(count) < self.repeats
                    picks[repeat, slot] = earlier[repeat]
            operands = pool[rows[:, None], picks * used]
            batch["operands"][:, node] = np.where(used, operands, ABSENT)
            depth[:, node] = 1 + (depth[rows[:, None], operands] * used).max(axis=1)
            pool[rows, size] = node
            size += depth[:, node] < (self.max_depth or self.nodes)

        codes = [OPERATORS.index(name) for name in self.operators]
        operators = rng.choice(codes, batch["operators"].shape)
        batch["operators"][:] = np.where(batch["operands"][..., 1:] == ABSENT, ABSENT, operators)
        return batch, depth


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


def _shaped(base: Distribution, shape: Shape, depth: int | None) -> Distribution:
    nodes = base.nodes
    if shape == "chain":
        if depth is not None:
            raise InputError("a chain's depth follows from its size; use the shape 'random'")
        depth = max(nodes - LEAVES, nodes // 2)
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
) -> Iterator[Circuit]:
    """Yield `count` circuits of `nodes` nodes, of exactly `depth` if that is given.

    `random` is the authors' test distribution. In a `chain`, every node after the leaves
    reads the one before it. A `wide` circuit is half leaves, and at most two deep.
    """
    if not 1 <= nodes <= MAX_NODES:
        raise InputError(f"a circuit has 1 to {MAX_NODES:,} nodes, not {nodes:,}")
    if not operators or not set(operators) <= set(OPERATORS):
        raise InputError(f"operators must be among {', '.join(OPERATORS)}, not {list(operators)}")
    distribution = _shaped(Distribution(nodes, modulus=modulus, operators=operators), shape, depth)
    return _circuits(distribution, count, np.random.default_rng([seed, nodes]))


def _circuits(
    distribution: Distribution, count: int, rng: np.random.Generator
) -> Iterator[Circuit]:
    nodes = distribution.nodes
    # Whole chunks of a fixed size: a larger count extends the list and changes none of it.
    chunk = min(256, _NODES_AT_A_TIME // nodes)
    for start in range(0, count, chunk):
        batch, _ = distribution.sample(rng, chunk)
        for row in range(min(chunk, count - start)):
            numbers = rng.choice(max(nodes, _SMALLEST_VOCABULARY), nodes, replace=False)
            yield Circuit(
                names=tuple(f"x_{number}" for number in numbers.tolist()),
                modulus=distribution.modulus,
                **{field: array[row] for field, array in batch.items()},
            )
