"""Save a model as a .keras file, and open one. Its settings are read with no backend."""

import json
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from functools import cached_property
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

from keras_lss.errors import InputError, located, refusing
from keras_lss.recipe.table import Keys
from keras_lss.runtime import progress
from keras_lss.runtime.files import replacing
from keras_lss.runtime.shipped import DEFAULT_MODEL, MODEL_FILE, find_model
from keras_lss.runtime.startup import start_backend
from keras_lss.spec import ModelSpec, reading_weights

if TYPE_CHECKING:
    from keras_lss.model import LatentSolver
    from keras_lss.solver import Solver

ModelSource: TypeAlias = "Solver | str | Path"
Consent = str | Iterable[str] | None  # An import path, or several.
_MAX_UNPACKED_BYTES = 2**31


def build_model(spec: ModelSpec) -> "Solver":
    return resolve_name(spec.architecture.solver_class).from_spec(spec)


def save(model: "Solver", path: Path) -> None:
    with replacing(path) as scratch:
        model.save(scratch)


def load(
    model: str | Path = DEFAULT_MODEL,
    *,
    allow_import: Consent = None,
    sharpness: float | None = None,
) -> "Solver":
    """Opens a model.

    It checks the stored settings, builds the model from them, and fills in the weights. Nothing
    that the file names is imported without consent.

    Args:
        model: A shipped model's name, a run folder or a `.keras` file.
        allow_import: The import paths of the user's parts that the model may import.
        sharpness: A factor on attention logits, in place of the model's own.

    Examples:
        >>> load("ds_ec").solve("a = 3; b = a * a").values
        {'a': 3, 'b': 9}
    """
    from keras_lss.layers.basics import blank_weights
    from keras_lss.migrate.weights import read_old_layout
    from keras_lss.model import LatentSolver

    config, spec = read_config(path := find_model(model)), None
    if "task" in config or "parts" not in config:
        spec = read_allowed_spec(path, allow_import).with_sharpness(sharpness)
    # Keras finds only its own layers, ours, and those that the program has registered.
    advice = "holds a layer that cannot be found or made; import and register it first ({})"
    with tempfile.TemporaryDirectory() as folder, located(path):
        if spec and spec.is_recipes:
            with blank_weights():
                solver = build_model(spec)
            if spec.is_latent:
                read_old_layout(solver, config.get("format"))
        else:
            with refusing(advice, TypeError, ValueError):
                solver = LatentSolver.from_parts(config, spec)
        # Keras picks a reader by the suffix, so hand it the file under a name we trust.
        trusted = shutil.copyfile(path, Path(folder, MODEL_FILE))
        with reading_weights():
            solver.load_weights(trusted)
        if not all(np.isfinite(weight).all() for weight in solver.get_weights()):
            raise InputError("is corrupt: some weights are not finite")
    return solver


class Opened:
    """A model as the API takes it. `spec` is read at once, and `solver` only when needed."""

    def __init__(
        self, model: ModelSource, allow_import: Consent = None, sharpness: float | None = None
    ) -> None:
        self._model, self._allow_import = model, allow_import
        self._warned = False
        if isinstance(model, str | PathLike):
            spec = read_allowed_spec(find_model(model), allow_import)
        elif isinstance(getattr(model, "spec", None), ModelSpec):
            spec = model.spec
        elif hasattr(model, "spec"):
            raise InputError("this needs a model with a task; use evaluate, or give it task=…")
        else:
            raise InputError(f"expected a model, its name or its path, not {type(model).__name__}")
        self.spec: ModelSpec = spec.with_sharpness(sharpness)
        self._sharpness = sharpness

    @cached_property
    def solver(self) -> "Solver":
        start_backend(model=self.spec)
        if isinstance(self._model, str | PathLike):
            return load(self._model, allow_import=self._allow_import, sharpness=self._sharpness)
        return self._model if self._sharpness is None else self._model.with_settings(self.spec)

    def latent(self, action: str) -> "LatentSolver":
        self.spec.refuse_baseline(action)
        return cast("LatentSolver", self.solver)

    def records(self, file: Path, **flags: object) -> Iterator[Any]:
        """The examples in `file`, read for this model's task and checked against it."""
        given = {k: v for k, v in flags.items() if v is not None and v is not False}
        for record in self.spec.read(file, **given):
            self.warn_if_slow(max(self.spec.task.shape_of(getattr(record, "circuit", record))))
            yield record

    def warn_if_slow(self, size: int) -> None:
        if not self._warned and (warning := self.spec.architecture.why_slow(size)):
            self._warned = True
            progress.warn(warning)


def read_config(path: Path) -> Keys:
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
        return stored["config"]


def read_spec(path: Path) -> ModelSpec:
    config = read_config(path)
    with located(path):
        if "parts" in config and "task" not in config:
            raise InputError(
                "was built by hand without a task, so only Python can use it: "
                "keras_lss.load(path).predict(x)"
            )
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
