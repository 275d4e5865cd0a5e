"""`compare` and `reproduce`."""

from collections.abc import Sequence
from pathlib import Path

from keras_lss.api.opening import Opened
from keras_lss.api.scoring import whole_numbers
from keras_lss.comparison import study_report
from keras_lss.comparison.folder import ComparisonFolder
from keras_lss.comparison.plan import Entry, Grid, Recipes, plan
from keras_lss.comparison.report import Comparison, solved_against_size
from keras_lss.comparison.study import FULL, QUICK
from keras_lss.comparison.table import as_markdown
from keras_lss.core.spec import ModelSpec
from keras_lss.errors import InputError, located
from keras_lss.recipe.overrides import Overrides
from keras_lss.training.run_folder import read_stamped_json

_STUDY_FILES = {"solved": "study.csv", "sharpened": "sharpened.csv", "inside": "inside.json"}


def compare(
    recipes: Recipes,
    out: str | Path = "comparison",
    *,
    seeds: Sequence[int] = (0,),
    grid: Grid = (),
    overrides: Overrides = (),
    sizes: Sequence[int] = (32, 64, 128, 256),
    count: int = 256,
    eval_seed: int = 0,
    sharpness: float | None = None,
    jobs: int | None = None,
) -> Comparison:
    """Train what is missing in `out`, score every run on the same circuits, and write a report.

    `recipes` is a list, or a mapping from a name to a recipe. `grid` maps dotted keys to the
    values to try. `sharpness` takes the place of the model's own, in those that have one.
    Each run has a process of its own, so a part of your own must be in a module.
    """
    entries, folder = plan(recipes, seeds, grid, overrides), ComparisonFolder(Path(out))
    sizes = sorted({*whole_numbers(sizes, count)})
    sharpened = {e.name for e in entries if hasattr(e.recipe.model, "sharpness")}
    if not sizes or (sharpness is not None and not sharpened):
        raise InputError("sharpness has no effect on these recipes" if sizes else "give a size")
    if sharpness is None:
        sharpened.clear()
    for entry in entries:
        with located(entry.method):
            spec = ModelSpec.of(entry.recipe)
            spec.with_sharpness(sharpness if entry.name in sharpened else None)
            for nodes in sizes:
                entry.recipe.task.task.generate(nodes, count, seed=eval_seed)
                spec.check_size(nodes)

    def ending(entry: Entry) -> str:
        mark = f"-sharpness{sharpness:g}" if entry.name in sharpened else ""
        return f"{'-'.join(map(str, sizes))}x{count}-seed{eval_seed}{mark}.csv"

    def scoring(entry: Entry) -> list[str]:
        scores = folder.scores(entry, ending(entry))
        circuits = [
            f"--sizes={','.join(map(str, sizes))}",
            f"--count={count}",
            f"--seed={eval_seed}",
        ]
        options = [f"--sharpness={sharpness}"] if entry.name in sharpened else []
        # Whoever trains a recipe has agreed to import its parts.
        options += [f"--allow-import={name}" for name in entry.recipe.model.imports]
        command = ["eval", f"--model={folder.run(entry).path.absolute()}", f"--csv={scores}"]
        return [] if scores.exists() else [*command, *circuits, *options]

    failures = folder.fill(entries, scoring, jobs)
    results = [folder.result(e, ending(e)) for e in entries if e.name not in failures]
    for result in results:
        if [row["nodes"] for row in result.rows] != [n for n in sizes for _ in range(count)]:
            path = folder.scores(result.entry, ending(result.entry))
            raise InputError(f"{path}: lacks some circuits; delete it to score this run again")
    table = as_markdown(results, failures, sizes[0])
    if sharpened:
        table += f"\nModels with soft attention were scored at sharpness {sharpness:g}.\n"
    figures = {"figure": solved_against_size(results)}
    comparison = Comparison(folder.out, results, failures, table, figures)
    comparison.write()
    return comparison


def reproduce(
    out: str | Path = "ladder",
    *,
    quick: bool = False,
    seeds: Sequence[int] | None = None,
    jobs: int | None = None,
) -> Comparison:
    """Train the ladder's eight rungs in `out`, measure them, and draw the paper's figures."""
    study, folder = QUICK if quick else FULL, ComparisonFolder(Path(out))
    entries = study.entries(seeds)

    def files(entry: Entry) -> dict[str, Path]:
        keys = ["solved"]
        if ModelSpec.of(entry.recipe).is_latent:
            keys += ["inside", *["sharpened"] * (entry.recipe.seed == entries[0].recipe.seed)]
        return {key: folder.scores(entry, _STUDY_FILES[key]) for key in keys}

    def scoring(entry: Entry) -> list[str]:
        missing = [f"--{key}={path}" for key, path in files(entry).items() if not path.exists()]
        model = f"--model={folder.run(entry).path.absolute()}"
        return missing and ["measure", model, *missing, *["--quick"] * quick]

    failures = folder.fill(entries, scoring, jobs)
    entries_done = [entry for entry in entries if entry.name not in failures]
    results, sharpened = (
        [folder.result(entry, _STUDY_FILES[key]) for entry in entries_done if key in files(entry)]
        for key in ("solved", "sharpened")
    )
    inside = {
        e.name: read_stamped_json(files(e)["inside"]) for e in entries_done if "inside" in files(e)
    }
    self_scheduled = [run for run in results if not run.entry.recipe.loss.sees_depths]
    figures = {
        "figure": solved_against_size(results),
        "iterations": study_report.against_iterations(results),
        "first_fill": study_report.first_fills(self_scheduled, inside),
    }
    if sharpened:
        figures["sharpening"] = study_report.sharpening(results, sharpened)
    tables = (
        as_markdown(results, failures, study.fault_nodes),
        study_report.reach_table(results, sharpened, inside, study),
    )
    comparison = Comparison(folder.out, results, failures, "\n".join(tables), figures)
    comparison.write()
    return comparison


def measure_rung(model: str, quick: bool, files: dict[str, Path]) -> None:
    """The part of `reproduce` that runs in a worker."""
    solver = Opened(model).solver
    from keras_lss.comparison.measuring import measure

    measure(solver, QUICK if quick else FULL, files)
