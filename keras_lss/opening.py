"""A model as the API takes it: a `Solver`, or a name or path that is loaded only when needed."""

from collections.abc import Iterator
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from keras_lss.errors import InputError
from keras_lss.runtime import progress
from keras_lss.runtime.shipped import find_model
from keras_lss.runtime.startup import start_backend
from keras_lss.spec import Consent, ModelSpec, read_allowed_spec

if TYPE_CHECKING:
    from keras_lss.model import LatentSolver
    from keras_lss.solver import Solver

ModelSource: TypeAlias = "Solver | str | Path"


class Opened:
    """`spec` is read at once, with no backend. `solver` starts one."""

    def __init__(
        self, model: ModelSource, allow_import: Consent = None, sharpness: float | None = None
    ) -> None:
        self._model, self._allow_import = model, allow_import
        self._warned = False
        if isinstance(model, str | PathLike):
            spec = read_allowed_spec(find_model(model), allow_import)
        elif isinstance(getattr(model, "spec", None), ModelSpec):
            spec = model.spec
        else:
            raise InputError(f"expected a model, its name or its path, not {type(model).__name__}")
        self.spec: ModelSpec = spec.with_sharpness(sharpness)
        self._sharpness = sharpness

    @cached_property
    def solver(self) -> "Solver":
        start_backend(model=self.spec)
        from keras_lss.storage import load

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
