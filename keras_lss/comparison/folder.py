"""A comparison's folder: `recipes/`, `runs/`, `scores/` and `logs/`, which are all reused."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from glob import escape
from pathlib import Path

import numpy as np

from keras_lss.comparison.plan import Entry
from keras_lss.comparison.results import Result, TestSet
from keras_lss.comparison.running import Job, run_jobs
from keras_lss.errors import InputError, RunError, located, refusing
from keras_lss.recipe.loading import to_toml
from keras_lss.runtime import progress
from keras_lss.runtime.files import check_output_folder, write_text
from keras_lss.scoring.rows import Row, read_rows
from keras_lss.training.plan import training_flops
from keras_lss.training.run_folder import RunFolder

Calls = list[Callable[[], object]]

_PARTS = ("runs", "recipes", "scores", "logs")
_TRAINING_SHARE = 0.8  # Of the progress shown for a run. The rest is scoring.


@dataclass(frozen=True)
class ComparisonFolder:
    out: Path

    def fill(
        self,
        entries: Sequence[Entry],
        train: Callable[[Path, Path], object],
        scoring: Callable[[Entry], Calls],
        executor: Executor | None,
        at_once: int | None,
    ) -> dict[str, str]:
        """Train and score what is missing. Returns why each run that failed did so.

        `train` takes a recipe and a run's folder. `scoring` gives the calls that a run still needs.
        """
        if not isinstance(executor, Executor | None):
            hint = "for a Dask client, pass client.get_executor()"
            raise InputError(f"executor takes a concurrent.futures.Executor; {hint}")
        if at_once is not None and not (isinstance(at_once, int) and at_once >= 1):
            raise InputError(f"jobs takes a whole number from 1, not {at_once!r}")
        self._prepare(entries)
        jobs = [
            Job(
                entry.name, calls, self._file("logs", entry, "log"), partial(_done, self.run(entry))
            )
            for entry in entries
            if (calls := [*self._training(entry, train), *scoring(entry)])
        ]
        if jobs:
            progress.say(f"{len(jobs)} of {len(entries)} runs to do, logged in {self.out / 'logs'}")
        failures = run_jobs(jobs, self.out / ".locks", executor, at_once)
        if len(failures) == len(entries):
            name, cause = next(iter(failures.items()))
            raise RunError(f"every run failed ({name}: {cause}); see {self.out / 'logs'}")
        return failures

    def run(self, entry: Entry) -> RunFolder:
        return RunFolder(
            self.out.absolute() / "runs" / entry.name, entry.recipe, entry.plan.digests
        )

    def scores(self, entry: Entry, ending: str) -> Path:
        return self._file("scores", entry, ending)

    def result(self, entry: Entry, sets: dict[TestSet, list[Row]]) -> Result:
        metrics = self.run(entry).metrics()
        flops = training_flops(entry.recipe, metrics["parameters"], entry.plan.given)
        return Result(entry, metrics["parameters"], flops, metrics["training_seconds"], sets)

    def _file(self, part: str, entry: Entry, ending: str) -> Path:
        return self.out.absolute() / part / f"{entry.name}.{ending}"

    def _prepare(self, entries: Sequence[Entry]) -> None:
        """Refuse now whatever would stop a job later."""
        if self.out.is_file() or (any(self.out.glob("[!.]*")) and not (self.out / "runs").is_dir()):
            raise InputError(f"{self.out}: holds other files, and no runs; choose another --out")
        begun = (self.out / ".locks").is_dir() or any(self.out.glob("scores/*-seed*.csv"))
        reports = [file.name for file in self.out.glob("*.png")]
        check_output_folder(self.out, () if begun else [*reports, "table.md", "circuits.csv"], ())
        for entry in entries:
            run = self.run(entry)
            run.refuse_other_content()
            for part in (name for name in entry.recipe.imports if name.startswith("__main__.")):
                raise InputError(f"{part}: a run has a process of its own; move this to a module")
            if not run.metrics():
                with located(entry.method):
                    entry.plan.check(fresh=not run.checkpoint.exists())
        with located(self.out), refusing("cannot be written: {}", OSError):
            for part in _PARTS:
                (self.out / part).mkdir(parents=True, exist_ok=True)

    def _training(self, entry: Entry, train: Callable[[Path, Path], object]) -> Calls:
        run, recipe = self.run(entry), self._file("recipes", entry, "toml")
        if run.metrics():
            return []
        write_text(recipe, to_toml(entry.recipe))
        for stale in (self.out / "scores").glob(f"{escape(entry.name)}.*"):  # Of a deleted run.
            stale.unlink()
        return [partial(train, recipe, run.path)]


def _done(run: RunFolder) -> float:
    """The share of the work that the checkpoint shows. The run itself reports a damaged one."""
    with suppress(Exception), np.load(run.checkpoint) as checkpoint:
        return _TRAINING_SHARE * int(checkpoint["step"]) / run.recipe.steps
    return 0.0


def rows_by(column: str, path: Path) -> dict[TestSet, list[Row]]:
    sets: dict[TestSet, list[Row]] = {}
    for row in read_rows(path):
        sets.setdefault(row[column], []).append(row)
    return sets
