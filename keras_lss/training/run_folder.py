"""A run's folder: who may use it, and what it holds. No backend.

Every file is replaced whole, so a kill at any moment leaves a folder that resumes.
`metrics.json` is written last, and marks the run as finished.
"""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from keras_lss.errors import InputError, located, refuse_newer, refusing
from keras_lss.recipe.loading import differences, load_recipe, to_toml
from keras_lss.recipe.settings import Recipe
from keras_lss.recipe.table import Keys
from keras_lss.runtime.files import check_output_folder, open_text, write_json, write_text
from keras_lss.runtime.shipped import MODEL_FILE, shipped_models

FORMAT = 1

# The files that a run reads: each one's key in run.json, and its table and key in the recipe.
_INPUTS = {"data": ("run", "data"), "init": ("run", "init"), "validation": ("validation", "data")}


class RunFolder:
    def __init__(self, path: Path, recipe: Recipe, digests: Mapping[str, str]) -> None:
        self.path = path
        self.recipe = recipe
        self.digests = digests  # Of the files that the run reads.
        self.model = path / MODEL_FILE
        self.checkpoint = path / "checkpoint.npz"
        self.logs, self.tries = path / "logs", path / "tries"
        self._recipe = path / "recipe.toml"
        self._record = path / "run.json"
        self._metrics = path / "metrics.json"

    def kept(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step:06}.keras"

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Hold the folder for this process. It must be new, or hold a run of this recipe.

        If the run fails before its first checkpoint, what was made for it is removed.
        """
        self.refuse_other_content()  # Before anything is made, and again under the lock.
        made = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        lock = FileLock(self.path / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"{self.path}: another process is training in this folder") from None
        except OSError as error:
            raise InputError(f"{self.path}: cannot be written: {error.strerror}") from None
        try:
            self.refuse_other_content()
            yield
        finally:
            lock.release()
            if made and not self._has_results():
                self._remove(made)

    def refuse_other_content(self) -> None:
        """Refuse a folder that holds a user's own files, or a run of something else."""
        record = read_stamped_json(self._record)
        if not (record or self.metrics()):
            check_output_folder(self.path, (file.name for file in self.path.glob("[!.]*")), ours=())
        # A run that was killed before its first checkpoint has nothing to lose.
        elif self._has_results() and (changes := self._changes(record)):
            further = ", and to train its model further, pass it to --init"
            raise InputError(
                f"{self.path}: holds a run of a different recipe ({'; '.join(changes[:5])}); "
                f"choose another --out{further * self.model.exists()}. To go on with the run "
                f"that is there: keras-lss train {self._recipe} --out {self.path}"
            )

    def _changes(self, record: Keys) -> list[str]:
        """A file that has moved is known by its digest, or else by its name."""
        stored = load_recipe(self._recipe)
        for digest, (table, key) in _INPUTS.items():
            old, new = (getattr(getattr(recipe, table), key) for recipe in (stored, self.recipe))
            shipped = old == new and old in shipped_models()  # A later release may save it anew.
            known = digest in record and digest in self.digests and not shipped
            if known and record[digest] != self.digests[digest]:
                raise InputError(
                    f"{new or 'the examples'}: has changed since the run in {self.path} began; "
                    "choose another --out"
                )
            if known or Path(old or "").name == Path(new or "").name:
                stored = _with_path(stored, table, key, new)
        return differences(stored, self.recipe)

    def record_start(self, step: int, environment: Keys) -> None:
        """Note where this stretch of the run began, and on what."""
        record = read_stamped_json(self._record) if (resumed := self.checkpoint.exists()) else {}
        starts = [*record.pop("starts", []), {"step": step, **environment}]
        about = {"format": FORMAT, "seed": self.recipe.seed, **self.digests}
        write_json(self._record, about | record | {"starts": starts})  # It marks the folder ours.
        if not (resumed or self._holds_the_recipe()):
            recipe = self.recipe
            for table, key in _INPUTS.values():
                path = self._portable(getattr(getattr(recipe, table), key))
                recipe = _with_path(recipe, table, key, path)
            write_text(self._recipe, to_toml(recipe))

    def _holds_the_recipe(self) -> bool:
        """Then the file is left as it is, with any comments that the user has added."""
        with suppress(InputError):
            return not differences(load_recipe(self._recipe), self.recipe)
        return False

    def _portable(self, file: str | None) -> str | None:
        """Within one project folder a path is stored as relative, so that the folder can move."""
        here, folder = Path.cwd(), self.path.resolve()
        inside = file and Path(file).is_relative_to(here) and folder.is_relative_to(here)
        return os.path.relpath(file, folder) if file and inside else file

    def what_is_kept(self) -> str:
        return "the last good checkpoint is kept" if self.checkpoint.exists() else "nothing is kept"

    def _has_results(self) -> bool:
        return any(
            path.exists() for path in (self.checkpoint, self.model, self._metrics, self.tries)
        )

    def _remove(self, made: list[Path]) -> None:
        shutil.rmtree(self.logs, ignore_errors=True)
        with suppress(OSError):  # Something else has been put there since.
            for file in (self._recipe, self._record, self.path / ".lock"):
                file.unlink(missing_ok=True)
            for folder in made:
                folder.rmdir()

    def finish(self, metrics: Keys) -> None:
        write_json(self._metrics, {"format": FORMAT, **metrics})

    def metrics(self) -> Keys:
        """Empty until the run has finished."""
        return read_stamped_json(self._metrics)


def _with_path(recipe: Recipe, table: str, key: str, path: str | None) -> Recipe:
    return recipe.model_copy(update={table: getattr(recipe, table).model_copy(update={key: path})})


def read_stamped_json(path: Path) -> Keys:
    if not path.exists():
        return {}
    with located(path), open_text(path) as file, refusing("is not valid JSON: {}", ValueError):
        content = json.load(file)
        if not isinstance(content, dict) or "format" not in content:
            raise InputError("was not written by keras-lss")
        refuse_newer(content["format"], FORMAT)
        return content
