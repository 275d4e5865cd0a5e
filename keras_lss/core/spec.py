"""What a model is, which examples it takes, and how its file says so. No backend."""

import json
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar

from keras_lss.core.task import Batch, Ending, Ints, Solution
from keras_lss.errors import InputError, located, refuse_newer
from keras_lss.recipe.models import LatentModel
from keras_lss.recipe.settings import Recipe

FORMAT = 3
KERAS_KEYS = ("name", "trainable", "dtype", "autocast")

Consent = str | Iterable[str] | None  # An import path, or several.
Shape = tuple[int, ...]

_CIRCUIT_SPEC = "keras_lss.tasks.circuits.spec.CircuitSpec"
_ARRAY_SPEC = "keras_lss.tasks.spec.ArraySpec"
_MAX_UNPACKED_BYTES = 2**31


@dataclass(frozen=True)
class ModelSpec(ABC):
    """Every key of either table is an attribute too, as in `spec.modulus` or `spec.num_heads`.

    A family of tasks says in a subclass how its examples become arrays, and arrays solutions.
    """

    task_table: Any
    architecture: Any

    format: ClassVar[int] = FORMAT
    noun: ClassVar[str]  # What an example is called.
    input_fields: ClassVar[tuple[str, ...]]  # All that a network is ever given of one.

    @staticmethod
    def from_config(config: Mapping[str, Any]) -> Any:
        refuse_newer(config.get("format"), FORMAT)
        family = resolve_name(_ARRAY_SPEC if "task" in config else _CIRCUIT_SPEC)
        return family.checked({key: value for key, value in config.items() if key != "format"})

    @staticmethod
    def of(recipe: Recipe) -> Any:
        return ModelSpec.from_config(recipe.task.config() | recipe.model.config())

    def config(self) -> dict[str, Any]:
        return {"format": FORMAT, **self.task_table.config(), **self.architecture.config()}

    def __getattr__(self, key: str) -> Any:
        for table in ("architecture", "task_table"):
            if not key.startswith("_") and hasattr(vars(self).get(table), key):
                return getattr(vars(self)[table], key)
        raise AttributeError(f"this model has no setting {key!r}")

    @property
    def is_latent(self) -> bool:
        return isinstance(self.architecture, LatentModel)

    @property
    def imports(self) -> list[str]:
        return [*self.task_table.imports, *self.architecture.imports]

    def with_sharpness(self, sharpness: float | None) -> Any:
        if sharpness is None:
            return self
        if not hasattr(self.architecture, "sharpness"):
            raise InputError(f"sharpness has no effect with {self.architecture.title}")
        return self.from_config(self.config() | {"sharpness": sharpness})

    def refuse_baseline(self, action: str) -> None:
        if not self.is_latent:
            raise InputError(f"{action} needs a latent model, and this is a {self.kind} baseline")

    def require_circuits(self, action: str) -> None:
        if (kind := self.task_table.kind) != "circuits":
            raise InputError(f"{action} needs a model of circuits, and this one's task is {kind}")

    @property
    @abstractmethod
    def symbols(self) -> int:
        """How many an answer may be. This number stands for empty."""

    @abstractmethod
    def example(self, given: object) -> Any:
        """From text, or whatever else `solve` takes."""

    @abstractmethod
    def as_read(self, example: Any) -> Any:
        """The example as this model reads it. Refuses one that it would answer wrongly."""

    @abstractmethod
    def read(self, path: Path, **flags: Any) -> Iterator[Any]:
        """The examples in a file, checked, each with its `place` and any answers that it gives."""

    @abstractmethod
    def check_size(self, size: int) -> None:
        """Refuse a size that the model, or this machine, cannot take."""

    @abstractmethod
    def shape(self, example: Any, padded: bool = False) -> Shape:
        """Of its answers. Examples of one padded shape are solved together."""

    @abstractmethod
    def inputs(self, examples: Sequence[Any], shape: Shape) -> Batch: ...

    @abstractmethod
    def blank_inputs(self, rows: int, shape: Shape | None = None) -> Batch:
        """Padding alone; by default of some small shape."""

    @abstractmethod
    def present(self, inputs: Mapping[str, Any]) -> Any:
        """[batch, *shape]: false for padding."""

    @abstractmethod
    def rows_on_cpu(self, shape: Shape, count: int) -> int:
        """How many of `count` examples to run together."""

    @abstractmethod
    def default_cap(self, example: Any) -> int:
        """The iterations after which solving gives up."""

    @abstractmethod
    def solution(self, example: Any, as_read: Any, ending: Ending) -> Solution: ...

    @abstractmethod
    def show(self, example: Any, solution: Solution) -> str:
        """For the terminal."""

    @abstractmethod
    def unstack(self, batch: Any) -> list[Any] | None:
        """The examples in what `predict` is given; `None` if that is the input of one call."""

    @abstractmethod
    def stacked(self, batch: Any, solutions: Iterable[Solution]) -> Ints:
        """What `predict` gives for `batch`."""


def read_config(path: Path) -> dict[str, Any]:
    """The settings in a .keras file. Nothing is imported."""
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
        for key in KERAS_KEYS:
            config.pop(key, None)
        tables = config.get("tables")  # A string here would be taken for a file to open.
        if isinstance(tables, dict) and any(isinstance(rows, str) for rows in tables.values()):
            raise InputError("is corrupt: its tables are not numbers")
        return config


def read_spec(path: Path) -> Any:
    config = read_config(path)
    with located(path):
        return ModelSpec.from_config(config)


def read_allowed_spec(path: Path, allow_import: Consent) -> Any:
    """As `read_spec`, for a model about to be built: each of a user's parts needs consent."""
    spec = read_spec(path)
    allowed = [allow_import] if isinstance(allow_import, str) else list(allow_import or ())
    if refused := [name for name in spec.imports if name not in allowed]:
        needed = spec.imports
        raise InputError(
            f"{path}: this model would import and run {' and '.join(refused)}; if you trust that "
            f"code, pass {' '.join(f'--allow-import {name}' for name in needed)} "
            f"(in Python, allow_import={needed if needed[1:] else needed[0]!r})"
        )
    return spec
