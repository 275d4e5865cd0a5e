"""The model's input: each node's equation, written with names."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from types import ModuleType

import numpy as np

from keras_lss.errors import InputError, located
from keras_lss.tasks.base import Array
from keras_lss.tasks.circuits.circuit import ABSENT, Batch, Circuit, Ints, Signature, stack
from keras_lss.tasks.circuits.names import random_names

# All that a network is ever given of a circuit.
INPUT_FIELDS = ("names", "operand_names", "operators", "literals")


def model_inputs(batch: Mapping[str, Array], xp: ModuleType = np) -> dict[str, Array]:
    """Give equation i the name i, so that an operand's index is its name.

    `batch` comes from `circuits.stack`; `xp` is `numpy` or `keras.ops`.
    """
    padding = (batch["literals"] == ABSENT) & (batch["operands"][..., 0] == ABSENT)
    indices = xp.cumsum(xp.ones_like(batch["literals"]), axis=1, dtype="int32") - 1
    return {
        "names": xp.where(padding, ABSENT, indices),
        "operand_names": batch["operands"],
        "operators": batch["operators"],
        "literals": batch["literals"],
    }


def full_batches(circuits: Sequence[Circuit], rows: int, nodes: int) -> Iterator[Batch]:
    """Inputs of one shape. The last batch is filled up with copies of the last circuit."""
    for start in range(0, len(circuits), rows):
        batch = circuits[start : start + rows]
        yield model_inputs(stack([*batch, *[batch[-1]] * (rows - len(batch))], nodes))


def renamed_inputs(batch: Batch, names: Ints) -> Batch:
    """As `model_inputs`, but equation i of circuit b takes the name `names[b, i]`."""
    inputs = model_inputs(batch)
    for key in ("names", "operand_names"):
        indices = inputs[key].reshape(len(names), -1)
        renamed = np.where(indices == ABSENT, ABSENT, np.take_along_axis(names, indices, axis=1))
        inputs[key] = renamed.reshape(inputs[key].shape)
    return inputs


@dataclass(frozen=True, eq=False)
class NamedCircuit(Circuit):
    """A circuit whose equation i takes the name `codes[i]`."""

    codes: Ints | None = None


def with_random_names(circuit: Circuit, seed: int, capacity: int) -> NamedCircuit:
    """Each circuit gets other names, which follow from the seed and from itself alone."""
    rng = np.random.default_rng(
        [seed, zlib.crc32(circuit.operands.tobytes() + circuit.literals.tobytes())]
    )
    parts = {each.name: getattr(circuit, each.name) for each in fields(Circuit)}
    return NamedCircuit(**parts, codes=random_names(rng, 1, len(circuit), capacity)[0])


def unstack(batch: Mapping[str, Array], signature: Signature) -> list[Circuit]:
    """The circuits whose arrays `circuits.stack` made. Node i is named `x_i`."""
    keys = ("literals", "operands", "operators")
    if missing := [key for key in keys if key not in batch]:
        raise InputError(f"the batch has no {missing[0]!r}; make it with circuits.stack")
    arrays = [np.asarray(batch[key]) for key in keys]
    if [array.ndim for array in arrays] != [2, 3, 3] or len({a.shape[:2] for a in arrays}) > 1:
        raise InputError("the batch's arrays differ in shape from those of circuits.stack")
    circuits = []
    for number, (literals, operands, operators) in enumerate(zip(*arrays, strict=True), 1):
        real = np.flatnonzero((literals != ABSENT) | (operands != ABSENT).any(axis=1))
        size = real.max(initial=-1) + 1
        names = tuple(f"x_{node}" for node in range(size))
        parts = literals[:size], operands[:size], operators[:size]
        with located(f"circuit {number}"):
            circuits.append(Circuit(names, *parts, signature.modulus, signature.words))
    return circuits
