"""What a model is and which circuits it takes, read from its file without a backend."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from keras_lss.circuits.circuit import ABSENT, MODULUS, OPERATORS, Circuit
from keras_lss.circuits.generator import generate
from keras_lss.circuits.names import NAME_CAPACITY
from keras_lss.errors import InputError, located, refuse_newer
from keras_lss.recipe.loading import validate
from keras_lss.recipe.settings import Architecture, Modulus, Operators

FORMAT = 1
_REGISTERED_NAME = "keras_lss>LatentSolver"
_MAX_UNPACKED_BYTES = 2**31


def default_cap(nodes: Any) -> Any:
    """Iterations after which solving gives up: the deepest circuit needs nodes + 1."""
    return nodes + 8


class ModelSpec(Architecture):
    format: Literal[1] = 1
    modulus: Modulus = MODULUS
    operators: Operators = OPERATORS
    name_capacity: Annotated[int, Field(gt=0, le=NAME_CAPACITY)] = NAME_CAPACITY

    def circuits(self, nodes: int, count: int, **options: Any) -> Iterator[Circuit]:
        """`generate`, with this model's modulus and operators."""
        return generate(nodes, count, modulus=self.modulus, operators=self.operators, **options)

    def check(self, circuit: Circuit) -> None:
        """Refuse a circuit that this model would answer wrongly without knowing it."""
        if circuit.modulus != self.modulus:
            raise InputError(f"the circuit is mod {circuit.modulus}, the model mod {self.modulus}")
        if len(circuit) > self.name_capacity:
            raise InputError(
                f"the circuit has {len(circuit):,} nodes; the model names {self.name_capacity:,}"
            )
        for code in np.unique(circuit.operators[circuit.operators != ABSENT]):
            if OPERATORS[code] not in self.operators:
                raise InputError(
                    f"the circuit needs {OPERATORS[code]}, "
                    f"and the model was trained on {', '.join(self.operators)} only"
                )


def read_spec(path: Path) -> ModelSpec:
    """Only plain settings are taken from the file, never a class or a function to call."""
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

        ours = isinstance(stored, dict) and stored.get("registered_name") == _REGISTERED_NAME
        if not ours or not isinstance(config := stored.get("config"), dict):
            raise InputError("is a Keras file, but not a keras-lss model")
        refuse_newer(config.get("format"), FORMAT)
        for key in ("name", "trainable", "dtype"):  # Keras's own.
            config.pop(key, None)
        return validate(ModelSpec, config)
