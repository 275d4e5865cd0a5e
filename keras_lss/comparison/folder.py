"""A comparison's folder: `runs/`, `scores/` and `logs/`, which are reused, and the report."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from keras_lss.comparison.figure import solved_against_size
from keras_lss.comparison.plan import Entry
from keras_lss.comparison.results import Result
from keras_lss.comparison.table import as_markdown
from keras_lss.comparison.workers import Job
from keras_lss.errors import InputError, RunError, located
from keras_lss.evaluation.rows import COLUMNS, read_rows, row_writer
from keras_lss.files import replacing, write_text
from keras_lss.models.spec import ModelSpec
from keras_lss.training.cost import training_flops
from keras_lss.training.run_folder import RunFolder

_PARTS = ("runs", "scores", "logs")


@dataclass(frozen=True)
class Comparison:
    out: Path
    entries: list[Entry]
    sizes: list[int]
    count: int
    seed: int

    def prepare(self) -> None:
        """Refuse now whatever would stop a job later."""
        if self.out.is_file() or (any(self.out.glob("[!.]*")) and not (self.out / "runs").is_dir()):
            raise InputError(f"{self.out}: holds other files, and no runs; choose another --out")
        for entry in self.entries:
            with located(entry.method):
                for nodes in self.sizes:
                    ModelSpec.of(entry.recipe).circuits(nodes, self.count)
            self._run(entry).refuse_other_content()
        try:
            for part in _PARTS:
                (self.out / part).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{self.out}: cannot be written: {error.strerror}") from None

    def job(self, entry: Entry) -> Job:
        """The commands that are still to run for `entry`."""
        run, scores, commands = self._run(entry), self._scores(entry), []
        if not run.metrics():
            overrides = [f"--set={override}" for override in entry.overrides]
            commands.append(["train", f"--out={run.path}", *overrides, "--", entry.source])
            for stale in scores.parent.glob(f"{entry.name}.*.csv"):  # Of a run that was deleted.
                stale.unlink()
        if not scores.exists():
            sizes = ",".join(map(str, self.sizes))
            circuits = [f"--sizes={sizes}", f"--count={self.count}", f"--seed={self.seed}"]
            # Whoever trains a recipe has agreed to import its block.
            consent = [f"--allow-import={block}"] if (block := entry.recipe.model.block) else []
            commands.append(["eval", f"--model={run.path}", f"--csv={scores}", *circuits, *consent])
        return Job(entry.name, commands, self.out / "logs" / f"{entry.name}.log")

    def report(self, failures: Mapping[str, str]) -> str:
        """Write circuits.csv, table.md and figure.png. Returns the table."""
        results = [self._result(entry) for entry in self.entries if entry.name not in failures]
        if not results:
            raise RunError(f"every run failed; see {self.out / 'logs'}")
        with row_writer(self.out / "circuits.csv", ("method", "seed", *COLUMNS)) as write:
            for result in results:
                for row in result.rows:
                    write({"method": result.entry.method, "seed": result.entry.recipe.seed, **row})
        with replacing(self.out / "figure.png") as scratch:
            solved_against_size(results, self.sizes).savefig(scratch)
        table = as_markdown(results, self.sizes, failures)
        write_text(self.out / "table.md", table)
        return table

    def _run(self, entry: Entry) -> RunFolder:
        return RunFolder(self.out / "runs" / entry.name, entry.recipe)

    def _scores(self, entry: Entry) -> Path:
        circuits = f"{'-'.join(map(str, self.sizes))}x{self.count}-seed{self.seed}"
        return self.out / "scores" / f"{entry.name}.{circuits}.csv"

    def _result(self, entry: Entry) -> Result:
        metrics, path = self._run(entry).metrics(), self._scores(entry)
        rows = read_rows(path)
        if [row["nodes"] for row in rows] != [n for n in self.sizes for _ in range(self.count)]:
            raise InputError(f"{path}: lacks some circuits; delete it to score this run again")
        flops = training_flops(entry.recipe, metrics["parameters"])
        return Result(entry, metrics["parameters"], flops, metrics["training_seconds"], rows)
