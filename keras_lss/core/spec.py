"""What a model is, which examples it takes, and how its file says so. No backend."""

import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np

from keras_lss import compat
from keras_lss.core.task import BaseTask, Ending, Shape, padded_size
from keras_lss.errors import InputError, located, refuse_newer, refusing
from keras_lss.recipe.models import LatentModel, ModelTable
from keras_lss.recipe.settings import Parts, Recipe, TaskTable
from keras_lss.recipe.table import validate
from keras_lss.runtime.limits import DEFAULT_MAX_NODES

FORMAT = 4
KERAS_KEYS = ("name", "trainable", "dtype", "autocast")

Consent = str | Iterable[str] | None  # An import path, or several.
Task = TypeVar("Task", bound=TaskTable, covariant=True)
Model = TypeVar("Model", bound=ModelTable, covariant=True)

_MAX_UNPACKED_BYTES = 2**31


@dataclass(frozen=True)
class ModelSpec(Generic[Task, Model]):
    """A model's two tables. For users' programs, each of their keys is an attribute too."""

    task_table: Task
    architecture: Model

    format: ClassVar[int] = FORMAT

    if TYPE_CHECKING:  # The keys that every model has.
        kind: ClassVar[str]
        hidden_dim: ClassVar[int]

    def __post_init__(self) -> None:
        vars(self).update(compat.spec_attributes(self.task_table, self.architecture))

    @staticmethod
    def from_config(config: Mapping[str, Any]) -> "ModelSpec":
        refuse_newer(config.get("format"), FORMAT)
        tables = compat.split_config(config)
        rows = tables["task"].get("tables") if isinstance(tables["task"], dict) else None
        if isinstance(rows, dict) and any(isinstance(each, str) for each in rows.values()):
            raise InputError("is corrupt: its tables are not numbers")  # A recipe's are files.
        parts = validate(Parts, tables)
        return ModelSpec(parts.task, parts.model)

    @staticmethod
    def of(recipe: Recipe) -> "ModelSpec":
        return ModelSpec.from_config(recipe.task.config() | recipe.model.config())

    def config(self) -> dict[str, Any]:
        return {"format": FORMAT, **self.task_table.config(), **self.architecture.config()}

    @property
    def task(self) -> BaseTask:
        """This imports a user's task."""
        return self.task_table.task

    @property
    def symbols(self) -> int:
        """How many an answer may be. This number stands for empty."""
        return self.task.symbols

    @property
    def input_symbols(self) -> int:
        """How many the field `x` can hold."""
        return self.task.cell_symbols

    @property
    def axes(self) -> tuple[str, ...]:
        return self.task.position_axes

    @property
    def is_latent(self) -> bool:
        return isinstance(self.architecture, LatentModel)

    @property
    def imports(self) -> list[str]:
        return [*self.task_table.imports, *self.architecture.imports]

    def with_sharpness(self, sharpness: float | None) -> "ModelSpec":
        if sharpness is None:
            return self
        if not hasattr(self.architecture, "sharpness"):
            raise InputError(f"sharpness has no effect with {self.architecture.title}")
        return self.from_config(self.config() | {"sharpness": sharpness})

    def refuse_baseline(self, action: str) -> None:
        if not self.is_latent:
            raise InputError(f"{action} needs a latent model, and this is a {self.kind} baseline")

    def require_circuits(self, action: str) -> None:
        """For the circuits' own commands."""
        if (kind := self.task_table.kind) != "circuits":
            raise InputError(f"{action} needs a model of circuits, and this one's task is {kind}")

    @property
    def reading_limit(self) -> int:
        """The largest size that a parser takes. Under it, `as_read` gives the better message."""
        return max(self.architecture.most_positions, DEFAULT_MAX_NODES)

    def check_size(self, size: int) -> None:
        """Refuse a size that the model, or this machine, cannot take."""
        self.architecture.check_positions(self.task.positions_at(size))

    def example(self, given: object, **options: Any) -> Any:
        """From text, or whatever else `solve` takes."""
        return self.task.as_example(given, self.reading_limit, **options)

    def as_read(self, example: Any) -> Any:
        """The example as this model reads it. Refuses one that it would answer wrongly."""
        self.architecture.check_positions(prod(self.task.shape_of(example)))
        self.task.check_example(example)
        return self.architecture.as_read(example)

    def read(self, path: Path, **flags: Any) -> Iterator[Any]:
        """The examples in a file, checked, each with its `place` and any answers that it gives."""
        for flag in sorted(flags.keys() - {*self.task.flags}):
            option = flag.replace("_", "-")
            raise InputError(f"--{option} has no effect on the task {self.task_table.kind}")
        record = None
        for record in self.task.examples_in(path, self.reading_limit, **flags):
            with located(record.place or path):
                self.as_read(self.example(record))
            yield record
        if record is None:
            raise InputError(f"{path}: holds no example")

    def scorable(self, path: Path) -> list[Any]:
        """The examples in a file, which must say enough to mark a solution by."""
        records = list(self.read(path))
        example = self.as_read(self.example(records[0]))
        blank = Ending(np.zeros(self.task.shape_of(example), np.int32), 0, stopped=False)
        self.task.mark(records[0], self.task.solution_of(example, example, blank))
        return records

    def padded_shape(self, example: Any) -> Shape:
        """Examples of one padded shape are solved together."""
        shape = self.task.shape_of(example)
        pads = len(shape) == 1 and self.architecture.ignores_padding
        return (padded_size(*shape),) if pads else shape


def read_config(path: Path) -> dict[str, Any]:
    """The settings in a .keras file. Nothing is imported."""
    damage = zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError
    with located(path), refusing("cannot be read: {}", OSError):
        with refusing("is corrupt, or not a .keras file", *damage), zipfile.ZipFile(path) as file:
            if sum(member.file_size for member in file.infolist()) > _MAX_UNPACKED_BYTES:
                raise InputError("unpacks to more than the limit of 2 GiB")
            if damaged := file.testzip():
                raise InputError(f"is corrupt: {damaged} fails its checksum")
            stored = json.loads(file.read("config.json"))
        name = stored.get("registered_name") if isinstance(stored, dict) else None
        if not (str(name).startswith("keras_lss>") and isinstance(stored.get("config"), dict)):
            raise InputError("is a Keras file, but not a keras-lss model")
        config = stored["config"]
        for key in KERAS_KEYS:
            config.pop(key, None)
        return config


def reading_weights() -> AbstractContextManager[None]:
    damage = AttributeError, OSError, KeyError, RuntimeError, TypeError, ValueError
    return refusing("is corrupt: its weights do not fit its settings", *damage)


def read_spec(path: Path) -> ModelSpec:
    config = read_config(path)
    with located(path):
        return ModelSpec.from_config(config)


def read_allowed_spec(path: Path, allow_import: Consent) -> ModelSpec:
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
