"""What a model is, and which circuits it takes. No backend."""

import json
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from keras_lss.circuits.circuit import ABSENT, Circuit, Signature
from keras_lss.circuits.parser import parse_for
from keras_lss.circuits.printer import as_written
from keras_lss.circuits.tables import with_plain_tables
from keras_lss.errors import InputError, located, refuse_newer
from keras_lss.recipe.checking import validate
from keras_lss.recipe.models import DEFAULTS, Architecture, LatentModel, ModelTable
from keras_lss.recipe.settings import Recipe
from keras_lss.recipe.table import Table
from keras_lss.recipe.task import Operations
from keras_lss.runtime.limits import DEFAULT_MAX_NODES
from keras_lss.runtime.machine import refuse_over_memory, visible_gpus

FORMAT = 2  # Version 2 only adds keys.
KEYS = frozenset({"format", *Operations.model_fields, *DEFAULTS})


class _Checked(Table):
    task: Operations
    model: Architecture


@dataclass(frozen=True)
class ModelSpec:
    """Every key of either table is an attribute too, as in `spec.modulus` or `spec.num_heads`."""

    operations: Operations
    architecture: ModelTable

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        refuse_newer(config.get("format"), FORMAT)
        task = {key: value for key, value in config.items() if key in Operations.model_fields}
        model = {key: value for key, value in config.items() if key not in (*task, "format")}
        checked = validate(_Checked, {"task": with_plain_tables(task), "model": model})
        return cls(checked.task, checked.model)

    @classmethod
    def of(cls, recipe: Recipe) -> Self:
        task = {key: getattr(recipe.task, key) for key in Operations.model_fields}
        return cls(Operations(**task), recipe.model)

    def config(self) -> dict[str, Any]:
        tables = (self.operations, self.architecture)
        task, model = (table.model_dump(mode="json", exclude_none=True) for table in tables)
        return {"format": FORMAT, **task, **model}

    def __getattr__(self, key: str) -> Any:
        if key == "format":
            return FORMAT
        if key in Operations.model_fields:
            return getattr(self.operations, key)
        if key in DEFAULTS:
            return getattr(self.architecture, key, DEFAULTS[key])
        raise AttributeError(f"a model has no setting {key!r}")

    @property
    def signature(self) -> Signature:
        return self.operations.signature

    @property
    def is_latent(self) -> bool:
        return isinstance(self.architecture, LatentModel)

    @property
    def reading_limit(self) -> int:
        """The most nodes that a parser takes. Under it, `check_size` gives the better message."""
        return max(self.name_capacity, DEFAULT_MAX_NODES)

    def with_sharpness(self, sharpness: float | None) -> Self:
        if sharpness is None:
            return self
        if not hasattr(self.architecture, "sharpness"):
            raise InputError(f"sharpness has no effect with {self.architecture.title}")
        return self.from_config(self.config() | {"sharpness": sharpness})

    def refuse_baseline(self, action: str) -> None:
        if not self.is_latent:
            raise InputError(f"{action} needs a latent model, and this is a {self.kind} baseline")

    def check_size(self, nodes: int) -> None:
        if nodes > self.name_capacity:
            raise InputError(
                f"a circuit of {nodes:,} nodes is over the model's {self.name_capacity:,} names"
            )
        if (needed := self.architecture.solving_bytes(nodes)) > 2**28 and not visible_gpus():
            refuse_over_memory(needed, f"a circuit of {nodes:,} nodes", "use a smaller one")

    def circuit_from(self, given: object) -> Circuit:
        if isinstance(given, str):
            return parse_for(given, self.signature, self.reading_limit)
        if not isinstance(given, Circuit):
            raise InputError(
                f"expected a circuit's text or a Circuit, not {type(given).__name__}; "
                "for a file, pass path.read_text()"
            )
        return given

    def as_read(self, circuit: Circuit) -> Circuit:
        """The circuit as this model reads it. Refuses one that it would answer wrongly."""
        self._check_task(circuit)
        self.check_size(len(circuit))
        if not self.architecture.causal:
            return circuit
        circuit = as_written(circuit)
        for node, slot in np.argwhere(circuit.operands > np.arange(len(circuit))[:, None]):
            raise InputError(
                f"{circuit.names[circuit.operands[node, slot]]} is used before it is defined, "
                "and this model is causal; put each equation after those of its operands"
            )
        return circuit

    def _check_task(self, circuit: Circuit) -> None:
        if circuit.modulus != self.modulus:
            raise InputError(f"the circuit is mod {circuit.modulus}, the model mod {self.modulus}")
        if circuit.words != self.signature.words:
            theirs, ours = (
                f"tables for {', '.join(words)}" if words else "arithmetic"
                for words in (circuit.words, self.signature.words)
            )
            raise InputError(f"the circuit is of another task: it has {theirs}, the model {ours}")
        if (circuit.operands[:, self.max_operands :] != ABSENT).any():
            raise InputError(f"the model takes at most {self.max_operands} operands a node")
        for code, word in enumerate(circuit.operator_words):
            if word not in self.operators and (circuit.operators == code).any():
                raise InputError(
                    f"the circuit needs {word}, "
                    f"and the model was trained on {', '.join(self.operators)} only"
                )


# Read a model's settings from its .keras file. Nothing is imported, and no backend starts.
# An import path, or several.
Consent = str | Iterable[str] | None

_MAX_UNPACKED_BYTES = 2**31


def read_spec(path: Path) -> ModelSpec:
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
        for key in ("name", "trainable", "dtype"):  # Keras's own.
            config.pop(key, None)
        tables = config.get("tables")  # A string here would be taken for a file to open.
        if isinstance(tables, dict) and any(isinstance(rows, str) for rows in tables.values()):
            raise InputError("is corrupt: its tables are not numbers")
        return ModelSpec.from_config(config)


def read_allowed_spec(path: Path, allow_import: Consent) -> ModelSpec:
    """As `read_spec`, for a model about to be built: each of a user's parts needs consent."""
    spec = read_spec(path)
    allowed = [allow_import] if isinstance(allow_import, str) else list(allow_import or ())
    if refused := [name for name in spec.architecture.imports if name not in allowed]:
        needed = spec.architecture.imports
        raise InputError(
            f"{path}: this model would import and run {' and '.join(refused)}; if you trust that "
            f"code, pass {' '.join(f'--allow-import {name}' for name in needed)} "
            f"(in Python, allow_import={needed if needed[1:] else needed[0]!r})"
        )
    return spec
