"""A user's own circuits, to train on in place of drawn ones."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from keras_lss.circuits.circuit import ABSENT, Batch, Ints, stack
from keras_lss.circuits.exact import depths
from keras_lss.circuits.reader import read_circuits
from keras_lss.core.spec import ModelSpec
from keras_lss.errors import InputError, located
from keras_lss.runtime import progress
from keras_lss.runtime.machine import refuse_over_memory


@dataclass(frozen=True)
class GivenCircuits:
    circuits: Batch
    depths: Ints  # [circuits, nodes]; ABSENT for padding.

    @classmethod
    def read(cls, path: Path, spec: ModelSpec) -> Self:
        circuits = []
        with progress.shown("reading circuits", None):
            for circuit, values, place in read_circuits(path, spec.signature, spec.reading_limit):
                with located(place):
                    circuits.append(spec.as_read(circuit))
                    if (
                        values
                        and not values.items() <= spec.operations.task.answers(circuit).items()
                    ):
                        raise InputError("its values are not what the recipe's task gives")
                progress.advance(1)
        nodes = max(2, *map(len, circuits))
        refuse_over_memory(28 * nodes * len(circuits), f"{path}", "leave out its largest circuits")
        all_depths = np.full((len(circuits), nodes), ABSENT, np.int32)
        for row, circuit in zip(all_depths, circuits, strict=True):
            row[: len(circuit)] = depths(circuit)
        return cls(stack(circuits, nodes), all_depths)

    @cached_property
    def fewest_nodes(self) -> int:
        return int((self.depths != ABSENT).sum(axis=1).min())

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(a.tobytes() for a in self.circuits.values())).hexdigest()

    def sample(self, rng: np.random.Generator, count: int) -> tuple[Batch, Ints]:
        rows = rng.integers(len(self.depths), size=count)
        return {field: array[rows] for field, array in self.circuits.items()}, self.depths[rows]
