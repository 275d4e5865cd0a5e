"""`compare`: train several recipes and seeds, score them on the same examples, and report."""

import hashlib
import pickle
from collections.abc import Collection, Sequence
from concurrent.futures import Executor
from itertools import chain
from pathlib import Path

from keras_lss.comparison.report import REPORTS, Comparison, main_figures, main_tables
from keras_lss.comparison.runs import (
    Entry,
    Grid,
    Sources,
    Sweep,
    TestSet,
    complete,
    entries_of,
)
from keras_lss.errors import InputError, check_cap, located
from keras_lss.recipe.loading import Overrides
from keras_lss.recipe.table import Keys
from keras_lss.runtime.files import check_output_file
from keras_lss.scoring import Data, split_data, whole_numbers
from keras_lss.storage import Consent
from keras_lss.tasks.base import BaseTask


def compare(
    recipes: Sources,
    out: str | Path = "comparison",
    *,
    seeds: Sequence[int] = (0,),
    grid: Grid = (),
    overrides: Overrides = (),
    task: BaseTask | None = None,
    shipped: bool = False,
    sizes: Sequence[int] | None = None,
    count: int = 256,
    eval_seed: int = 0,
    data: Data = (),
    max_iterations: int | None = None,
    sharpness: float | None = None,
    give_up: Collection[str] = (),
    allow_import: Consent = None,
    jobs: int | None = None,
    executor: Executor | None = None,
) -> Comparison:
    """Train what is missing, score every model on the same examples, and write a report.

    Each run has a process of its own, so a part of your own must be in a module. `task` is as in
    `train`. `data`, `count`, `max_iterations`, `sharpness` and `allow_import` are as in `score`.

    Args:
        recipes: Recipes, run folders or `.keras` files: a list, or a mapping from a name to each.
        out: The study's folder. The runs and scores that it holds are reused.
        seeds: The seeds that each recipe is trained with.
        grid: Maps dotted keys to the values to try.
        overrides: Maps dotted keys to values, for every recipe.
        shipped: Whether a shipped name stands for the trained model, and not for its recipe.
        sizes: The sizes of the examples that are drawn, with `eval_seed`.
        give_up: Methods that count as 0 past the first size at which no example stops.
        jobs: How many runs go at a time on a machine.
        executor: Where the runs go. Its workers must share `out`.

    Examples:
        >>> keras_lss.compare(["ds_ec", "provable"], "study", shipped=True, sizes=[32]).failures
        {}
    """
    out = Path(out)
    entries = entries_of(recipes, out, seeds, grid, overrides, task, shipped, allow_import)
    if any(e.plan and e.plan.recipe.task.given_only and not e.plan.given for e in entries):
        advice = "--set run.data=FILE.npz, or task=ArrayTask(x, y); --data is only for scoring"
        raise InputError(f"give the arrays to train on, with {advice}")
    if unknown := {*give_up} - {entry.method for entry in entries}:
        raise InputError(f"give_up takes a list of these methods, and {min(unknown)!r} is none")
    check_cap(max_iterations)
    soft = [entry for entry in entries if hasattr(entry.spec.architecture, "sharpness")]
    if sharpness is not None and not [entry.spec.with_sharpness(sharpness) for entry in soft]:
        raise InputError("sharpness has no effect on these recipes")
    tests = _given_tests(entries, data, out)
    if sizes is not None or not tests:
        tests = _drawn_tests(entries, sizes, count, eval_seed) | tests
    if not tests:
        raise InputError("there is nothing to score on; give --sizes, or a file with --data")
    for entry in entries:
        own = {"sharpness": sharpness if entry in soft else None}
        own["max_iterations"] = max_iterations if entry.spec.is_latent else None
        until_none = "converged" if entry.method in give_up else None
        entry.sweeps["size"] = Sweep({test: tests[test] | own for test in tests}, until_none)

    sweeps, failures = complete(entries, out, REPORTS, executor, jobs)
    table = main_tables(results := sweeps["size"], failures)
    if sharpness is not None:
        table += f"\nModels with soft attention were scored at sharpness {sharpness:g}.\n"
    if max_iterations:
        table += f"\nEach example was given up after {max_iterations:,} iterations.\n"
    return Comparison(out, results, failures, table, main_figures(results)).write()


def _drawn_tests(
    entries: list[Entry], sizes: Sequence[int] | None, count: int, seed: int
) -> dict[TestSet, Keys]:
    if sizes is None:
        validated = ((e, e.recipe.validation.sizes if e.recipe else ()) for e in entries)
        sizes = [*chain(*(e.spec.task_table.usual.get("compare", own) for e, own in validated))]
    sizes = sorted({*whole_numbers(sizes, count)})
    for method, spec in {entry.method: entry.spec for entry in entries}.items():
        with located(method):
            for size in sizes:
                spec.check_size(size)
                spec.task.generate(size, count, seed=seed)
    return {size: {"sizes": size, "count": count, "seed": seed} for size in sizes}


def _given_tests(entries: list[Entry], data: Data, out: Path) -> dict[TestSet, Keys]:
    """Each is checked against every method now, and not after its training."""
    specs, (files, arrays) = {e.method: e.spec for e in entries}.values(), split_data(data)
    tests: dict[TestSet, Keys] = {}
    if arrays:
        with located("data"):
            count = min(len([*spec.task.paired(*arrays)]) for spec in specs)
        digest = hashlib.sha256(pickle.dumps(arrays)).hexdigest()
        tests["data"] = {"data": arrays, "count": count, "digest": digest}
    for report in REPORTS if out.is_dir() else ():
        check_output_file("--out", out / report, *files, *(entry.model for entry in entries))
    for file in files:
        if not (contents := sorted(filter(Path.is_file, [file, *file.glob("*")]))):
            raise InputError(f"--data {file}: expected a file, which every run can read")
        count = min(len(spec.scorable(file)) for spec in specs)
        name = file.name if [f.name for f in {*files}].count(file.name) == 1 else str(file)
        digest = hashlib.sha256(b"".join(map(Path.read_bytes, contents))).hexdigest()
        tests[name] = {"data": file.absolute(), "count": count, "digest": digest}
    return tests
