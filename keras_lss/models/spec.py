"""What a model is and which circuits it takes, read from its file without a backend."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from keras_lss.circuits.circuit import ABSENT, MODULUS, OPERATORS, Circuit
from keras_lss.circuits.generator import generate
from keras_lss.circuits.order import as_written
from keras_lss.circuits.tokens import EQUATION_TOKENS
from keras_lss.errors import InputError, located, refuse_newer
from keras_lss.recipe.architecture import Architecture
from keras_lss.recipe.loading import validate
from keras_lss.recipe.settings import Recipe
from keras_lss.recipe.table import Modulus, Operators

FORMAT = 1
_POSITIONS_A_BATCH = 512
_MAX_UNPACKED_BYTES = 2**31


def default_cap(nodes: Any) -> Any:
    """Iterations after which solving gives up: the deepest circuit needs nodes + 1."""
    return nodes + 8


class ModelSpec(Architecture):
    format: Literal[1] = 1
    modulus: Modulus = MODULUS
    operators: Operators = OPERATORS

    @classmethod
    def of(cls, recipe: Recipe) -> Self:
        task = recipe.task
        return cls(modulus=task.modulus, operators=task.operators, **dict(recipe.model))

    def circuits(self, nodes: int, count: int, **options: Any) -> Iterator[Circuit]:
        """`generate`, with this model's modulus and operators."""
        self.check_size(nodes)
        return generate(nodes, count, modulus=self.modulus, operators=self.operators, **options)

    def batch_rows(self, nodes: int) -> int:
        """How many circuits to run together: few enough to stay in the processor's cache."""
        return max(1, _POSITIONS_A_BATCH // (nodes * (EQUATION_TOKENS if self.causal else 1)))

    def refuse_baseline(self, action: str) -> None:
        if self.kind != "latent":
            raise InputError(f"{action} needs a latent model, and this is a {self.kind} baseline")

    def refuse_user_block(self) -> None:
        if self.block:
            raise InputError(f"the heads and MLPs inside {self.block} cannot be inspected")

    def check_size(self, nodes: int) -> None:
        if nodes > self.name_capacity:
            raise InputError(
                f"a circuit of {nodes:,} nodes is over the model's {self.name_capacity:,} names"
            )

    def admit(self, circuit: Circuit) -> Circuit:
        """The circuit as this model reads it. Refuses one that it would answer wrongly."""
        if circuit.modulus != self.modulus:
            raise InputError(f"the circuit is mod {circuit.modulus}, the model mod {self.modulus}")
        self.check_size(len(circuit))
        for code in np.unique(circuit.operators[circuit.operators != ABSENT]):
            if OPERATORS[code] not in self.operators:
                raise InputError(
                    f"the circuit needs {OPERATORS[code]}, "
                    f"and the model was trained on {', '.join(self.operators)} only"
                )
        if not self.causal:
            return circuit
        circuit = as_written(circuit)
        for node, slot in np.argwhere(circuit.operands > np.arange(len(circuit))[:, None]):
            raise InputError(
                f"{circuit.names[circuit.operands[node, slot]]} is used before it is defined, "
                "and this model is causal; put each equation after those of its operands"
            )
        return circuit


def read_spec(path: Path) -> ModelSpec:
    """Only plain settings are taken from the file, and nothing is imported."""
    with located(path):
        try:
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
                    raise InputError("unpacks to more than the limit of 2 GiB")
                if damaged := archive.testzip():
                    raise InputError(f"is corrupt: {damaged} fails its checksum")
                stored = json.loads(archive.read("config.json"))
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"cannot be read: {error.strerror}") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError):
            raise InputError("is corrupt, or not a .keras file") from None

        ours = isinstance(stored, dict) and str(stored.get("registered_name")).startswith(
            "keras_lss>"
        )
        if not ours or not isinstance(config := stored.get("config"), dict):
            raise InputError("is a Keras file, but not a keras-lss model")
        refuse_newer(config.get("format"), FORMAT)
        for key in ("name", "trainable", "dtype"):  # Keras's own.
            config.pop(key, None)
        return validate(ModelSpec, config)


def read_allowed_spec(path: Path, allow_import: str | None) -> ModelSpec:
    """As `read_spec`, for a model about to be built: a user's block needs consent by name."""
    spec = read_spec(path)
    if spec.block and spec.block != allow_import:
        raise InputError(
            f"{path}: this model would import and run {spec.block}; if you trust that code, "
            f"pass --allow-import {spec.block} (in Python, allow_import={spec.block!r})"
        )
    return spec
