"""`compare` and `reproduce`."""

import hashlib
import pickle
import sys
from collections.abc import Collection, Sequence
from concurrent.futures import Executor
from itertools import chain
from pathlib import Path
from typing import Any

from keras_lss.comparison import figures
from keras_lss.comparison.results import (
    REPORTS,
    Comparison,
    Result,
    main_tables,
    overall_table,
    reach_table,
    sets_of,
    solved_table,
)
from keras_lss.comparison.runs import (
    Entry,
    Grid,
    Sources,
    Sweep,
    TestSet,
    complete,
    entries_of,
    findings_of,
)
from keras_lss.comparison.studies import SHARPENED, paper_study, suite
from keras_lss.errors import InputError, check_cap, located
from keras_lss.recipe.loading import Overrides
from keras_lss.runtime.files import check_output_file, checked_path
from keras_lss.scoring import Data, split_data, whole_numbers
from keras_lss.spec import Consent
from keras_lss.tasks.base import BaseTask
from keras_lss.training.run_folder import read_stamped_json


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

    Example:
        >>> keras_lss.compare(["ds_ec", "provable"], "study", shipped=True, sizes=[32]).failures
        {}
    """
    out = checked_path(out)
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
    given = _given_tests(entries, data, out)
    tests = (
        _drawn_tests(entries, () if given and sizes is None else sizes, count, eval_seed) | given
    )
    if not tests:
        raise InputError("there is nothing to score on; give --sizes, or a file with --data")
    for entry in entries:
        own = {"sharpness": sharpness if entry in soft else None}
        own["max_iterations"] = max_iterations if entry.spec.is_latent else None
        until_none = "converged" if entry.method in give_up else None
        entry.sweeps["size"] = Sweep({test: tests[test] | own for test in tests}, until_none)

    failures = complete(entries, out, REPORTS, executor, jobs)
    results = _results(entries, out, failures)["size"]
    table = main_tables(results, failures, sets_of(results)[0])
    if sharpness is not None:
        table += f"\nModels with soft attention were scored at sharpness {sharpness:g}.\n"
    if max_iterations:
        table += f"\nEach example was given up after {max_iterations:,} iterations.\n"
    drawn = {"figure": figures.against_size(results)}
    if latent := [result for result in results if result.entry.spec.is_latent]:
        drawn["iterations"] = figures.against_iterations(latent)
    return Comparison(out, results, failures, table, drawn).write()


def _drawn_tests(
    entries: list[Entry], sizes: Sequence[int] | None, count: int, seed: int
) -> dict[TestSet, dict[str, Any]]:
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


def _given_tests(entries: list[Entry], data: Data, out: Path) -> dict[TestSet, dict[str, Any]]:
    """Each is checked against every method now, and not after its training."""
    specs, (files, arrays) = {e.method: e.spec for e in entries}.values(), split_data(data)
    tests: dict[TestSet, dict[str, Any]] = {}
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


def _results(entries: list[Entry], out: Path, failures: Collection[str]) -> dict[str, list[Result]]:
    """For each sweep, the results of the runs that have it."""
    results: dict[str, list[Result]] = {"size": [], "depth": [], "sharpened": []}
    for entry in entries:
        if entry.name not in failures and (found := findings_of(entry, out)):
            metrics = (
                read_stamped_json(entry.model.with_name("metrics.json")) if entry.recipe else {}
            )
            about = (
                entry.method,
                entry.seed,
                found.facts["parameters"],
                metrics.get("training_seconds"),
            )
            for name, sets in found.sweeps.items():
                results[name].append(Result(entry, *about, sets, found.facts))
    return results


def reproduce(
    out: str | Path | None = None,
    *,
    family: str = "ladder",
    quick: bool = False,
    shipped: bool = False,
    seeds: Sequence[int] | None = None,
    rungs: Sequence[str] | None = None,
    count: int | None = None,
    jobs: int | None = None,
    executor: Executor | None = None,
) -> Comparison:
    """Train a family of recipes, measure them, and draw the paper's figures.

    Args:
        out: The study's folder, by default the family's name. What it holds is reused.
        family: `"tokens"` is the paper's own model, `"ladder"` our faster variant, and
            `"chomsky"` the suite of sequence tasks.
        quick: Whether to run the study on a smaller task, with one seed.
        shipped: Whether to train nothing, and score the shipped models by size.
        seeds: The training seeds, in place of the study's own.
        rungs: The names of the only recipes to run, such as `["ds", "ds_own"]`.
        count: The most examples in any measurement.
        jobs: As in `compare`.
        executor: As in `compare`.

    Example:
        >>> keras_lss.reproduce("figure", family="tokens", shipped=True).figure
    """
    out, rungs = checked_path(out or family), [rungs] if isinstance(rungs, str) else rungs
    whole_numbers([], 1 if count is None else count)
    if shipped and (quick or seeds):
        raise InputError("--shipped trains nothing, so it takes neither --quick nor --seeds")
    if family == "chomsky":
        entries = suite(out, quick, shipped, seeds, rungs, count or 12)
        failures = complete(entries, out, (*REPORTS, "rounding.png"), executor, jobs)
        return _suite_report(out, _results(entries, out, failures)["size"], failures).write()

    most = count or sys.maxsize
    study, entries = paper_study(family, out, quick, shipped, seeds, rungs, most)
    reports = (*REPORTS, "depth.png", "first_fill.png", "sharpening.png")
    failures = complete(entries, out, reports, executor, jobs)
    results, by_depth, sharpened = _results(entries, out, failures).values()
    parts = [main_tables(results, failures, study.fault_nodes)]
    drawn = {"figure": figures.against_size(results)}
    if study.fault_count:
        repair = f"{min(study.fault_count, most)} circuits of {study.fault_nodes} nodes"
        parts.append(reach_table(results, sharpened, repair))
    if by_depth:
        circuits = (
            f"{len(by_depth[0].at(min(study.depth_counts)))} circuits of {study.large_nodes} nodes"
        )
        parts.append(solved_table(by_depth, f"% of {circuits} solved at each depth.", "Depth"))
        drawn["depth"] = figures.sweeps({circuits: by_depth}, study.trained_depth, "depth")
    if shown := [r for r in results if r.method.endswith(("continuous", "scheduled", "ds_ec"))]:
        drawn["iterations"] = figures.sizes_against_iterations(shown)
    if shown := [result for result in results if "first_fill" in result.facts]:
        drawn["first_fill"] = figures.first_fills(shown, study.trained_depth)
    if sharpened:
        plain = [r for r in results if any(r.entry is other.entry for other in sharpened)]
        titled = {"As trained": plain, f"The same weights, at sharpness {SHARPENED:g}": sharpened}
        drawn["sharpening"] = figures.sweeps(titled, plain[0].entry.trained_size, "size, N")
    return Comparison(out, results, failures, "\n".join(parts), drawn).write()


def _suite_report(out: Path, results: list[Result], failures: dict[str, str]) -> Comparison:
    table = f"{overall_table(results)}\n{main_tables(results, failures, sets_of(results)[0])}"
    drawn = {
        "figure": figures.against_size(results),
        "iterations": figures.against_iterations(results),
    }
    if varied := sorted({r.method.partition("-")[0] for r in results if "-" in r.method}):
        groups = {n: [r for r in results if r.method.partition("-")[0] == n] for n in varied}
        drawn["rounding"] = figures.sweeps(groups, results[0].entry.trained_size, "length")
    return Comparison(out, results, failures, table, drawn)
