"""A comparison's folder: `recipes/`, `runs/`, `scores/` and `logs/`, which are all reused."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from glob import escape
from pathlib import Path

from keras_lss.comparison.plan import Entry
from keras_lss.comparison.results import Result
from keras_lss.comparison.workers import Job, run_jobs
from keras_lss.errors import InputError, RunError, located
from keras_lss.recipe.loading import to_toml
from keras_lss.runtime.files import write_text
from keras_lss.runtime.machine import Cluster
from keras_lss.scoring.rows import read_rows
from keras_lss.training.cost import training_flops
from keras_lss.training.plan import Plan
from keras_lss.training.run_folder import RunFolder

_PARTS = ("runs", "recipes", "scores", "logs")


@dataclass(frozen=True)
class ComparisonFolder:
    out: Path

    def fill(
        self, entries: Sequence[Entry], scoring: Callable[[Entry], list[str]], jobs: int | None
    ) -> dict[str, str]:
        """Train and score what is missing. Returns why each run that failed did so.

        `scoring` gives the command that scores a run, or nothing if its scores are there.
        """
        self._prepare(entries)
        failures = run_jobs([self._job(entry, scoring) for entry in entries], jobs)
        if len(failures) == len(entries):
            raise RunError(f"every run failed; see {self.out / 'logs'}")
        return failures

    def run(self, entry: Entry) -> RunFolder:
        return RunFolder(self.out / "runs" / entry.name, entry.recipe)

    def scores(self, entry: Entry, ending: str) -> Path:
        return self.out / "scores" / f"{entry.name}.{ending}"

    def result(self, entry: Entry, ending: str) -> Result:
        metrics, rows = self.run(entry).metrics(), read_rows(self.scores(entry, ending))
        flops = training_flops(entry.recipe, metrics["parameters"])
        return Result(entry, metrics["parameters"], flops, metrics["training_seconds"], rows)

    def _prepare(self, entries: Sequence[Entry]) -> None:
        """Refuse now whatever would stop a job later."""
        if self.out.is_file() or (any(self.out.glob("[!.]*")) and not (self.out / "runs").is_dir()):
            raise InputError(f"{self.out}: holds other files, and no runs; choose another --out")
        for entry in entries:
            run = self.run(entry)
            run.refuse_other_content()
            if not run.metrics():
                with located(entry.method):
                    Plan(entry.recipe, None, Cluster()).check(fresh=not run.checkpoint.exists())
        try:
            for part in _PARTS:
                (self.out / part).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{self.out}: cannot be written: {error.strerror}") from None

    def _job(self, entry: Entry, scoring: Callable[[Entry], list[str]]) -> Job:
        run, training = self.run(entry), []
        if not run.metrics():
            recipe = self.out / "recipes" / f"{entry.name}.toml"
            write_text(recipe, to_toml(entry.recipe))
            training = ["train", f"--out={run.path}", "--", str(recipe)]
            for stale in (self.out / "scores").glob(f"{escape(entry.name)}.*"):  # Of a deleted run.
                stale.unlink()
        commands = [command for command in (training, scoring(entry)) if command]
        return Job(entry.name, commands, self.out / "logs" / f"{entry.name}.log")
