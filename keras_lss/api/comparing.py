"""`compare` and `reproduce`."""

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path

from keras_lss.api.opening import Opened
from keras_lss.api.scoring import score, whole_numbers
from keras_lss.api.training import train
from keras_lss.comparison import figures, tables
from keras_lss.comparison.folder import Calls, ComparisonFolder, rows_by
from keras_lss.comparison.plan import Entry, Grid, Recipes, plan
from keras_lss.comparison.results import Comparison, Result
from keras_lss.comparison.study import Study, study_of
from keras_lss.core.spec import ModelSpec
from keras_lss.errors import InputError, located
from keras_lss.recipe.overrides import Overrides
from keras_lss.training.run_folder import read_stamped_json

_STUDY_FILES = {
    "solved": "study.csv",
    "depth": "depth.csv",
    "sharpened": "sharpened.csv",
    "inside": "inside.json",
}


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
    executor: Executor | None = None,
) -> Comparison:
    """Train what is missing in `out`, score every run on the same circuits, and write a report.

    `recipes` is a list, or a mapping from a name to a recipe. `grid` maps dotted keys to the
    values to try. `sharpness` takes the place of the model's own, in those that have one.
    The runs go to `executor`, whose workers must share `out`; by default, to a local pool.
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

    def scores(entry: Entry) -> Path:
        mark = f"-sharpness{sharpness:g}" if entry.name in sharpened else ""
        return folder.scores(
            entry, f"{'-'.join(map(str, sizes))}x{count}-seed{eval_seed}{mark}.csv"
        )

    def scoring(entry: Entry) -> Calls:
        call = partial(
            score,
            folder.run(entry).path,
            sizes,
            count,
            seed=eval_seed,
            sharpness=sharpness if entry.name in sharpened else None,
            csv=scores(entry),
            allow_import=entry.recipe.imports,  # Whoever trains a recipe has agreed to it.
        )
        return [] if scores(entry).exists() else [call]

    failures = folder.fill(entries, train, scoring, executor, jobs)
    results = [
        folder.result(e, rows_by("nodes", scores(e))) for e in entries if e.name not in failures
    ]
    for result in results:
        if [row["nodes"] for row in result.rows] != [n for n in sizes for _ in range(count)]:
            path = scores(result.entry)
            raise InputError(f"{path}: lacks some circuits; delete it to score this run again")
    table = tables.main_tables(results, failures, sizes[0])
    if sharpened:
        table += f"\nModels with soft attention were scored at sharpness {sharpness:g}.\n"
    drawn = {"figure": figures.against_size(results)}
    if latent := [result for result in results if _is_latent(result.entry)]:
        drawn["iterations"] = figures.against_iterations(latent)
    return Comparison(folder.out, results, failures, table, drawn).write()


def reproduce(
    out: str | Path | None = None,
    *,
    family: str = "ladder",
    quick: bool = False,
    seeds: Sequence[int] | None = None,
    rungs: Sequence[str] | None = None,
    jobs: int | None = None,
    executor: Executor | None = None,
) -> Comparison:
    """Train a family's rungs in `out`, measure them, and draw the paper's figures.

    The family `tokens` is the paper's own model, and `ladder` our faster variant. `out` defaults
    to the family's name. `rungs` picks some by name. `jobs` and `executor` are as in `compare`.
    """
    study, folder = study_of(family, quick), ComparisonFolder(Path(out or family))
    entries = study.entries(seeds, [rungs] if isinstance(rungs, str) else rungs)

    def files(entry: Entry) -> dict[str, Path]:
        keys = ["solved", "depth", "inside"] if _is_latent(entry) else ["solved"]
        if keys[1:] and study.sharpened_counts and entry.recipe.seed == entries[0].recipe.seed:
            keys.append("sharpened")
        return {key: folder.scores(entry, _STUDY_FILES[key]) for key in keys}

    def scoring(entry: Entry) -> Calls:
        missing = {key: path for key, path in files(entry).items() if not path.exists()}
        return [partial(_measure, folder.run(entry).path, study, missing)] if missing else []

    failures = folder.fill(entries, train, scoring, executor, jobs)
    done = [(entry, files(entry)) for entry in entries if entry.name not in failures]
    results, by_depth, sharpened = (
        [folder.result(e, rows_by(column, paths[key])) for e, paths in done if key in paths]
        for key, column in (("solved", "nodes"), ("depth", "depth"), ("sharpened", "nodes"))
    )
    inside = {e.name: read_stamped_json(paths["inside"]) for e, paths in done if "inside" in paths}
    parts = [
        tables.main_tables(results, failures, study.fault_nodes),
        tables.reach_table(results, sharpened, inside, study),
    ]
    drawn = {"figure": figures.against_size(results)}
    if by_depth:
        parts.append(tables.depth_table(by_depth, study))
        drawn["depth"] = figures.against_depth(by_depth, study)
    if shown := _of_rungs(results, "continuous", "self_scheduled", "ds_ec"):
        drawn["iterations"] = figures.sizes_against_iterations(shown)
    if shown := _of_rungs(results, "self_scheduled"):
        drawn["first_fill"] = figures.first_fills(shown, inside)
    if sharpened:
        drawn["sharpening"] = figures.sharpening(results, sharpened)
    return Comparison(folder.out, results, failures, "\n".join(parts), drawn).write()


def _is_latent(entry: Entry) -> bool:
    return ModelSpec.of(entry.recipe).is_latent


def _of_rungs(results: list[Result], *rungs: str) -> list[Result]:
    return [result for result in results if result.method.partition("-")[2] in rungs]


def _measure(model: Path, study: Study, files: dict[str, Path]) -> None:
    solver = Opened(model).solver  # It starts the backend, which `measuring` needs.
    from keras_lss.comparison.measuring import measure

    measure(solver, study, files)
