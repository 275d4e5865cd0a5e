"""What a model is, and which examples it takes. No backend."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from keras_lss.errors import InputError, located, refuse_newer, refusing
from keras_lss.migrate import formats
from keras_lss.recipe.models import HandBuiltModel, LatentModel
from keras_lss.recipe.settings import Parts, Recipe
from keras_lss.recipe.table import Keys, validate
from keras_lss.recipe.tasks import keys_of
from keras_lss.runtime.machine import DEFAULT_MAX_NODES
from keras_lss.tasks.base import BaseTask, Dataset, Ending, Shape, padded_size
from keras_lss.tasks.circuits.circuit import Circuit
from keras_lss.tasks.circuits.inputs import with_random_names

FORMAT = 5


@dataclass(frozen=True)
class ModelSpec:
    """A model's [task] and [model] tables. Each of their keys is an attribute too."""

    task_table: Any
    architecture: Any

    def __post_init__(self) -> None:
        vars(self).update(dict(self.task_table) | dict(self.architecture))

    @staticmethod
    def from_config(config: Mapping[str, Any]) -> "ModelSpec":
        refuse_newer(config.get("format"), FORMAT)
        tables = formats.model_tables(config)
        rows = tables["task"].get("tables") if isinstance(tables["task"], dict) else None
        if isinstance(rows, dict) and any(isinstance(each, str) for each in rows.values()):
            raise InputError("is corrupt: its tables are not numbers")  # A recipe's are files.
        parts = validate(Parts, tables)
        return ModelSpec(parts.task, parts.model)

    @staticmethod
    def without_imports(config: Mapping[str, Any]) -> "ModelSpec":
        """For Keras's own loader, which has no way to ask for consent."""
        if imports := (spec := ModelSpec.from_config(config)).imports:
            raise InputError(
                f"this model imports {' and '.join(imports)}; if you trust that code, "
                f"use keras_lss.load(path, allow_import={imports!r})"
            )
        return spec

    @staticmethod
    def of(recipe: Recipe) -> "ModelSpec":
        return ModelSpec.from_config(ModelSpec(recipe.task, recipe.model).config())

    @staticmethod
    def around(task: BaseTask | Dataset, hidden_dim: int, embedding: object) -> "ModelSpec":
        """Of a model that was built by hand."""
        keys, model = keys_of(task), HandBuiltModel(hidden_dim=hidden_dim).config()
        if keys["kind"] == "circuits":
            layout = "tokens" if hasattr(embedding, "vocabulary") else "nodes"
            names = getattr(embedding, "name_capacity", DEFAULT_MAX_NODES)
            model |= {"block": f"hand-built {layout}", "name_capacity": names}
        return ModelSpec.from_config({"format": FORMAT, "task": keys, "model": model})

    def config(self) -> Keys:
        return {
            "format": FORMAT,
            "task": self.task_table.config(),
            "model": self.architecture.config(),
        }

    @property
    def is_recipes(self) -> bool:
        """Whether these settings say all that is needed to build the model."""
        return not isinstance(self.architecture, HandBuiltModel)

    @property
    def trial_shape(self) -> Shape | None:
        """Of a blank example on which to try a user's parts."""
        size = self.task_table.size if "x" in self.task.input_fields else None
        return (size,) * len(self.axes) if size else None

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
        return self.from_config(
            self.config() | {"model": self.architecture.config() | {"sharpness": sharpness}}
        )

    def refuse_baseline(self, action: str) -> None:
        if not self.is_latent:
            raise InputError(
                f"{action} needs a latent model, and this is a {self.architecture.kind} baseline"
            )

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
        self.architecture.check_positions(size ** len(self.axes))

    def example(self, given: object, **options: object) -> Any:
        """From text, or whatever else `solve` takes."""
        return self.task.as_example(given, self.reading_limit, **options)

    def as_read(self, example: object) -> Any:
        """The example as this model reads it. Refuses one that it would answer wrongly."""
        self.architecture.check_positions(prod(self.task.shape_of(example)))
        self.task.check_example(example)
        return self.architecture.as_read(example)

    def renamed(self, circuit: Circuit, seed: object) -> Circuit:
        """The circuit, with names that are drawn at random from all that the model has."""
        self.require_circuits("names_seed")
        self.refuse_baseline("names_seed")
        if self.architecture.supports_incremental_solve:
            raise InputError(
                "names_seed has no effect with the lookup block; `prove` covers all names"
            )
        if not (isinstance(seed, int) and seed >= 0):
            raise InputError(f"names_seed must be a whole number from 0, not {seed!r}")
        return with_random_names(circuit, seed, self.architecture.name_capacity)

    def read(self, path: Path, **flags: object) -> Iterator[Any]:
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

    def scorable(self, path: Path) -> list[object]:
        """The examples in a file, which must say enough to mark a solution by."""
        records = list(self.read(path))
        example = self.as_read(self.example(records[0]))
        blank = Ending(np.zeros(self.task.shape_of(example), np.int32), 0, stopped=False)
        self.task.mark(records[0], self.task.solution_of(example, example, blank))
        return records

    def padded_shape(self, example: object) -> Shape:
        """Examples of one padded shape are solved together."""
        shape = self.task.shape_of(example)
        pads = len(shape) == 1 and self.architecture.ignores_padding
        return (padded_size(*shape),) if pads else shape


def reading_weights() -> AbstractContextManager[None]:
    damage = AttributeError, OSError, KeyError, RuntimeError, TypeError, ValueError
    return refusing("is corrupt: its weights do not fit its settings", *damage)
