"""`compare` and `reproduce`."""

import hashlib
import pickle
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from itertools import chain, islice, product
from pathlib import Path
from typing import Any, NamedTuple

from keras_lss.api.scoring import as_arrays, score, whole_numbers
from keras_lss.comparison import figures, tables
from keras_lss.comparison.folder import Calls, ComparisonFolder, rows_by
from keras_lss.comparison.plan import Entry, Grid, Recipes, plan
from keras_lss.comparison.results import Comparison, Result, TestSet, sets_of
from keras_lss.comparison.study import Study, study_of
from keras_lss.errors import InputError, check_cap, located
from keras_lss.opening import Opened
from keras_lss.recipe.loading import Overrides, RecipeSource
from keras_lss.scoring.rows import Row, read_rows
from keras_lss.spec import ModelSpec
from keras_lss.tasks.base import BaseTask, Dataset
from keras_lss.training.api import plan_run, train
from keras_lss.training.plan import Plan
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
    task: BaseTask | None = None,
    sizes: Sequence[int] | None = None,
    count: int = 256,
    eval_seed: int = 0,
    data: Any = (),
    max_iterations: int | None = None,
    sharpness: float | None = None,
    give_up: Collection[str] = (),
    jobs: int | None = None,
    executor: Executor | None = None,
) -> Comparison:
    """Train what is missing in `out`, score every run on the same examples, and write a report.

    `recipes` is a list, or a mapping from a name to a recipe. `grid` maps dotted keys to the
    values to try. `task` is as in `train`; `data`, `max_iterations` and `sharpness` are as in
    `score`. The runs go to `executor`, whose workers must share `out`; by default, to a local pool.
    Each run has a process of its own, so a part of your own must be in a module. The methods in
    `give_up` count as 0 past the first size at which no example stops, which saves their scoring.
    """

    def plan_one(source: RecipeSource, changes: Overrides, name: str) -> Plan:
        return plan_run(source, changes, task=task, out=Path(out, "runs", name))

    entries = plan(recipes, seeds, grid, overrides, plan_one)
    if any(entry.recipe.task.given_only and not entry.plan.given for entry in entries):
        advice = "--set run.data=FILE.npz, or task=ArrayTask(x, y); --data is only for scoring"
        raise InputError(f"give the arrays to train on, with {advice}")
    if unknown := {*give_up} - {entry.method for entry in entries}:
        raise InputError(f"give_up takes a list of these methods, and {min(unknown)!r} is none")
    folder = ComparisonFolder(Path(out))
    exams = _given_exams(entries, data)
    if sizes := _sizes(entries, sizes, count, has_data=bool(exams)):
        exams.insert(0, _drawn_exam(entries, sizes, count, eval_seed))
    options = _solving_options(entries, max_iterations, sharpness, give_up)

    def scores(entry: Entry, exam: _Exam) -> Path:
        marks = "".join(f"-{key}{value:g}" for key, value in options[entry.name].items())
        return folder.scores(entry, f"{exam.ending}{marks}.csv")

    def scoring(entry: Entry) -> Calls:
        # Whoever trains a recipe has agreed to import its parts.
        call = partial(score, folder.run(entry).path, allow_import=entry.recipe.imports)
        return [
            partial(call, csv=scores(entry, exam), **exam.options, **options[entry.name])
            for exam in exams
            if not scores(entry, exam).exists()
        ]

    def rows(entry: Entry, exam: _Exam) -> list[tuple[TestSet, list[Row]]]:
        return exam.rows(scores(entry, exam), entry.method in give_up)

    training = partial(train, task=task if isinstance(task, Dataset) else None)
    failures = folder.fill(entries, training, scoring, executor, jobs)
    results = [
        folder.result(entry, dict(chain(*(rows(entry, exam) for exam in exams))))
        for entry in entries
        if entry.name not in failures
    ]
    table = tables.main_tables(results, failures, sets_of(results)[0])
    if sharpness is not None:
        table += f"\nModels with soft attention were scored at sharpness {sharpness:g}.\n"
    if max_iterations:
        table += f"\nEach example was given up after {max_iterations:,} iterations.\n"
    if not all(all(result.sets.values()) for result in results):
        table += "\nSome runs count as 0 past the first size at which no example stopped.\n"
    drawn = {"figure": figures.against_size(results)}
    if latent := [result for result in results if result.entry.is_latent]:
        drawn["iterations"] = figures.against_iterations(latent)
    return Comparison(folder.out, results, failures, table, drawn).write()


class _Exam(NamedTuple):
    """One call of `score`, which every run gets."""

    ending: str  # Of the file that keeps its rows. Other examples have another.
    options: dict[str, Any]
    counts: Mapping[TestSet, int]  # The examples in each of its test sets, in order.

    def rows(self, path: Path, gives_up: bool) -> list[tuple[TestSet, list[Row]]]:
        rows = iter(read_rows(path))
        sets = [(test, list(islice(rows, count))) for test, count in self.counts.items()]
        for test, found in sets:
            if len(found) < self.counts[test]:
                raise InputError(f"{path}: lacks some examples; delete it to score this run again")
            if gives_up and not any(row["converged"] for row in found):
                break
        return sets


def _sizes(entries: list[Entry], sizes: Any, count: int, has_data: bool) -> list[int]:
    if sizes is None:
        usual = (e.recipe.task.usual.get("compare", e.recipe.validation.sizes) for e in entries)
        sizes = [] if has_data else chain(*usual)
    if not (listed := sorted({*whole_numbers(sizes, count)})) and not has_data:
        raise InputError("there is nothing to score on; give --sizes, or a file with --data")
    return listed


def _drawn_exam(entries: list[Entry], sizes: list[int], count: int, seed: int) -> _Exam:
    for entry, size in product({entry.method: entry for entry in entries}.values(), sizes):
        with located(entry.method):
            ModelSpec.of(entry.recipe).check_size(size)
            entry.recipe.task.task.generate(size, count, seed=seed)
    ending = f"{'-'.join(map(str, sizes))}x{count}-seed{seed}"
    return _Exam(
        ending, {"sizes": sizes, "count": count, "seed": seed}, dict.fromkeys(sizes, count)
    )


def _given_exams(entries: list[Entry], data: Any) -> list[_Exam]:
    """Each is checked against every method now, and not after its training."""
    specs = {entry.method: ModelSpec.of(entry.recipe) for entry in entries}
    if arrays := as_arrays(data):
        with located("data"):
            count = min(len([*spec.task.paired(*arrays)]) for spec in specs.values())
        digest = hashlib.sha256(pickle.dumps(arrays)).hexdigest()
        return [_Exam(f"data-{digest[:16]}", {"data": arrays}, {"data": count})]

    exams, files = [], [*dict.fromkeys(map(Path, [data] if isinstance(data, str | Path) else data))]
    for file in files:
        if not (contents := sorted(filter(Path.is_file, [file, *file.glob("*")]))):
            raise InputError(f"--data {file}: expected a file, which every run can read")
        count = min(len(spec.scorable(file)) for spec in specs.values())
        name = file.name if [f.name for f in files].count(file.name) == 1 else str(file)
        digest = hashlib.sha256(b"".join(map(Path.read_bytes, contents))).hexdigest()
        exams.append(_Exam(f"data-{digest[:16]}", {"data": file.absolute()}, {name: count}))
    return exams


def _solving_options(
    entries: list[Entry], cap: int | None, sharpness: float | None, give_up: Collection[str]
) -> dict[str, dict[str, Any]]:
    """For each run, the options of `score` that apply to it."""
    check_cap(cap)
    options: dict[str, dict[str, Any]] = {entry.name: {} for entry in entries}
    for entry in entries:
        if entry.method in give_up:
            options[entry.name]["give_up"] = True
        if cap and entry.is_latent:
            options[entry.name]["max_iterations"] = cap
        if sharpness is not None and hasattr(entry.recipe.model, "sharpness"):
            ModelSpec.of(entry.recipe).with_sharpness(sharpness)
            options[entry.name]["sharpness"] = sharpness
    if sharpness is not None and not any("sharpness" in own for own in options.values()):
        raise InputError("sharpness has no effect on these recipes")
    return options


def reproduce(
    out: str | Path | None = None,
    *,
    family: str = "ladder",
    quick: bool = False,
    seeds: Sequence[int] | None = None,
    rungs: Sequence[str] | None = None,
    count: int | None = None,
    jobs: int | None = None,
    executor: Executor | None = None,
) -> Comparison:
    """Train a family's rungs in `out`, measure them, and draw the paper's figures.

    The family `tokens` is the paper's own model, `ladder` our faster variant, and `chomsky` the
    suite of sequence tasks. `out` defaults to the family's name. `rungs` picks some by name, and
    `count` limits the examples of each measurement. `jobs` and `executor` are as in `compare`.
    """
    rungs = [rungs] if isinstance(rungs, str) else rungs
    if family == "chomsky":
        from keras_lss.api.suite import chomsky

        return chomsky(
            Path(out or family), quick, seeds, rungs, count, jobs=jobs, executor=executor
        )
    study, folder = study_of(family, quick), ComparisonFolder(Path(out or family))
    entries = study.entries(seeds, rungs)
    if count is not None:
        whole_numbers([], count)
    mark = f"x{count}." if count else ""

    def study_for(entry: Entry) -> Study:
        own = study.of_rung(entry.method)
        # Only a model that is told no depths has to find an order of its own.
        own = replace(own, fill_count=0) if entry.recipe.loss.sees_depths else own
        return own.with_at_most(count) if count else own

    def files(entry: Entry) -> dict[str, Path]:
        keys = set(_STUDY_FILES) if entry.is_latent else {"solved"}
        keys -= set() if study.sharpened_counts else {"sharpened"}
        keys -= set() if entry.recipe.seed == entries[0].recipe.seed else {*study.first_seed_only}
        return {key: folder.scores(entry, mark + _STUDY_FILES[key]) for key in keys}

    def scoring(entry: Entry) -> Calls:
        missing = {key: path for key, path in files(entry).items() if not path.exists()}
        run = folder.run(entry).path
        return [partial(_measure, run, study_for(entry), missing)] if missing else []

    failures = folder.fill(entries, train, scoring, executor, jobs)
    done = [(entry, files(entry)) for entry in entries if entry.name not in failures]
    results = [folder.result(entry, rows_by("nodes", paths["solved"])) for entry, paths in done]
    by_depth, sharpened = (
        [
            replace(result, sets=rows_by(column, paths[key]))
            for result, (_, paths) in zip(results, done, strict=True)
            if key in paths
        ]
        for key, column in (("depth", "depth"), ("sharpened", "nodes"))
    )
    inside = {e.name: read_stamped_json(paths["inside"]) for e, paths in done if "inside" in paths}
    parts = [
        tables.main_tables(results, failures, study.fault_nodes),
        tables.reach_table(results, sharpened, inside, study_for(entries[0])),
    ]
    drawn = {"figure": figures.against_size(results)}
    if by_depth:
        parts.append(tables.depth_table(by_depth, study))
        drawn["depth"] = figures.against_depth(by_depth, study)
    if shown := _of_rungs(results, "continuous", "self_scheduled", "ds_ec"):
        drawn["iterations"] = figures.sizes_against_iterations(shown)
    if shown := _of_rungs(results, "self_scheduled"):
        drawn["first_fill"] = figures.first_fills(shown, inside, study)
    if sharpened:
        drawn["sharpening"] = figures.sharpening(results, sharpened)
    return Comparison(folder.out, results, failures, "\n".join(parts), drawn).write()


def _of_rungs(results: list[Result], *rungs: str) -> list[Result]:
    return [result for result in results if result.method.partition("-")[2] in rungs]


def _measure(model: Path, study: Study, files: dict[str, Path]) -> None:
    solver = Opened(model).solver  # It starts the backend, which `measuring` needs.
    from keras_lss.comparison.measuring import measure

    measure(solver, study, files)
