"""A study's runs: which there are, and what its folder holds of each."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

from keras_lss.comparison.jobs import Job, run_jobs
from keras_lss.errors import InputError, RunError, located, refusing
from keras_lss.opening import Opened
from keras_lss.recipe.loading import Overrides, RecipeSource, as_pairs, load_recipe, to_toml
from keras_lss.recipe.settings import Recipe
from keras_lss.runtime import progress
from keras_lss.runtime.files import check_output_folder, checked_path, write_json, write_text
from keras_lss.runtime.shipped import MODEL_FILE, find_model, recipe_name, shipped_recipes
from keras_lss.scoring import Row, read_rows, score
from keras_lss.spec import Consent, ModelSpec
from keras_lss.tasks.base import BaseTask, Dataset
from keras_lss.training.api import Run, plan_run, train
from keras_lss.training.plan import Plan
from keras_lss.training.run_folder import FORMAT, RunFolder, read_stamped_json

# A list of recipes or trained models, or a mapping from a name for the report to one.
Sources = Sequence[RecipeSource | Run] | Mapping[str, RecipeSource | Run]
# `section.key=a,b` strings, or a mapping from `section.key` to its values.
Grid = Sequence[str] | Mapping[str, Sequence[object]]
# A test set is known by its size (in a sweep of depths, by its depth), or by its file's name.
TestSet = int | str

_PARTS = ("recipes", "scores", "logs")
_TRAINING_SHARE = 0.8  # Of the progress shown for a run. The rest is scoring.


class Sweep(NamedTuple):
    """Test sets in order, each with the keywords of `score`, and the `digest` of any `data`."""

    tests: Mapping[Any, dict[str, Any]]  # By `TestSet`.
    until_none: str | None = None  # It ends at a set where no row has this, such as "solved".


@dataclass(eq=False)
class Entry:
    """One model of a study, and what is measured of it. With a `plan`, it is trained first."""

    method: str  # The name of its recipe, and its point of the grid.
    model: Path
    spec: ModelSpec
    recipe: Recipe | None  # A lone .keras file has none.
    plan: Plan | None = None
    sweeps: dict[str, Sweep] = field(default_factory=dict)
    probe: partial[dict[str, Any]] | None = None  # From the model to further facts about it.

    @property
    def seed(self) -> int | None:
        return self.recipe.seed if self.recipe else None

    @property
    def trained_size(self) -> int:
        return self.recipe.task.size if self.recipe else 0

    @property
    def name(self) -> str:
        return _run_name(self.method, self.seed)

    @property
    def run(self) -> RunFolder | None:
        plan = self.plan
        return RunFolder(self.model.parent, plan.recipe, plan.digests) if plan else None

    @property
    def is_trained(self) -> bool:
        return not self.plan or self.model.with_name("metrics.json").exists()


def _run_name(method: str, seed: int | None) -> str:
    return quote(method.replace(" ", "-"), safe="=,") + f"-seed{seed}" * (seed is not None)


def entries_of(
    sources: Sources,
    out: Path,
    seeds: Sequence[int] = (0,),
    grid: Grid = (),
    overrides: Overrides = (),
    task: BaseTask | None = None,
    shipped: bool = False,
    allow_import: Consent = None,
) -> list[Entry]:
    """Each trained model, and each recipe by every point of the grid by its seeds."""
    listed = [sources] if isinstance(sources, str | Path) else sources
    named = listed.items() if isinstance(listed, Mapping) else ((None, each) for each in listed)
    entries = []
    for number, (name, given) in enumerate(named, 1):
        source = given.path if isinstance(given, Run) else given
        if isinstance(source, str | Path) and _is_model(source, shipped):
            entries.append(_trained(name, source, allow_import))
            continue
        own_seeds = seeds
        if isinstance(source, str) and (own := re.fullmatch(r"(.+)@(\d+(?:,\d+)*)", source)):
            source, own_seeds = own[1], [*map(int, own[2].split(","))]
        name = name or (
            recipe_name(source) if isinstance(source, str | Path) else f"recipe{number}"
        )
        for point, seed in product(product(*_axes(grid)), own_seeds):
            method = " ".join([str(name), *(label for label, _ in point)])
            changes = [*as_pairs(overrides), *(change for _, change in point), ("seed", seed)]
            folder = out.absolute() / "runs" / _run_name(method, seed)
            plan = plan_run(source, changes, task=task, out=folder)
            spec = ModelSpec.of(plan.recipe)
            entries.append(Entry(method, folder / MODEL_FILE, spec, plan.recipe, plan))
    if not entries:
        raise InputError(
            "a comparison needs a recipe, a seed, and a value for each key of the grid"
        )
    if (grid or overrides or [*seeds] != [0]) and not any(entry.plan for entry in entries):
        raise InputError("--seeds, --grid and --set have no effect on models that are trained")
    names = [entry.name for entry in entries]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{twice[0]} is listed twice; recipes and models need different names")
    return entries


def _is_model(source: str | Path, shipped: bool) -> bool:
    """A shipped recipe's name wins over a folder of that name, which `./name` still reaches."""
    stored = checked_path(source).is_dir() or Path(source).suffix == ".keras"
    return shipped or (stored and source not in shipped_recipes())


def _trained(name: str | None, source: str | Path, allow_import: Consent) -> Entry:
    """Folders such as `ds-seed0` and `ds-seed1` are two seeds of one method."""
    model, spec = find_model(source).absolute(), Opened(source, allow_import).spec
    in_run = model.name == MODEL_FILE and (stored := model.with_name("recipe.toml")).exists()
    recipe = load_recipe(stored) if in_run else None
    own_name = recipe_name(f"{model.parent.resolve()}.toml" if in_run else model)
    method = str(name or own_name.removesuffix(f"-seed{recipe and recipe.seed}"))
    return Entry(method, model, spec, recipe)


def _axes(grid: Grid) -> Iterator[list[tuple[str, tuple[str, object]]]]:
    """For each key: the label and the change of each of its values."""
    for axis in [grid] if isinstance(grid, str) else grid:
        if isinstance(grid, Mapping):
            key, shown = axis, (json.dumps(value, default=str).strip('"') for value in grid[axis])
            points = [(f"{key}={s}", (key, v)) for s, v in zip(shown, grid[axis], strict=True)]
        else:
            key, _, values = (part.strip() for part in axis.partition("="))
            if not (key and values):
                raise InputError(f"--grid {axis}: expected section.key=value,value,…")
            outside_brackets = r",(?![^\[{]*[\]}])"
            labels = [f"{key}={value.strip()}" for value in re.split(outside_brackets, values)]
            points = list(zip(labels, as_pairs(labels), strict=True))
        if key == "seed":
            raise InputError(f"--grid {axis}: use --seeds")
        yield points


# Train and score what is missing.


class Findings(NamedTuple):
    sweeps: dict[str, dict[TestSet, list[Row]]]  # A set past the end of its sweep has no rows.
    facts: dict[str, Any]  # The number of parameters, and what the probe found.


def findings_of(entry: Entry, out: Path, measure: bool = False) -> Findings | None:
    """What `out` holds about this entry. What is missing is measured, or else it gives `None`.

    A file's name is a digest of the weights, the examples and the options, so it is never stale.
    """
    if not entry.is_trained:
        return None
    opened = Opened(entry.model, entry.spec.imports)  # The user has agreed to these by now.
    weights = hashlib.sha256(entry.model.read_bytes())

    def path_of(options: Mapping[str, Any], suffix: str) -> Path:
        digest = weights.copy()
        digest.update(repr(sorted((k, v) for k, v in options.items() if k != "data")).encode())
        return out / "scores" / f"{entry.name}.{digest.hexdigest()[:16]}.{suffix}"

    found = Findings({name: {t: [] for t in s.tests} for name, s in entry.sweeps.items()}, {})
    for name, (tests, until_none) in entry.sweeps.items():
        for test, options in tests.items():
            if not (path := path_of(options, "csv")).exists():
                if not measure:
                    return None
                score(
                    opened.solver, csv=path, **{k: v for k, v in options.items() if k != "digest"}
                )
            rows = found.sweeps[name][test] = read_rows(path)
            if len(rows) != options["count"]:
                raise InputError(f"{path}: lacks some examples; delete it to score this run again")
            if until_none and not any(row[until_none] for row in rows):
                break
    if not (path := path_of(entry.probe.keywords if entry.probe else {}, "json")).exists():
        if not measure:
            return None
        probed = entry.probe(opened.solver) if entry.probe else {}
        write_json(path, {"format": FORMAT, "parameters": opened.solver.count_params(), **probed})
    return found._replace(facts=read_stamped_json(path))


def complete(
    entries: Sequence[Entry],
    out: Path,
    reports: Sequence[str],
    executor: Executor | None,
    at_once: int | None,
) -> dict[str, str]:
    """Train and measure what `out` lacks. Returns why each run that failed did so.

    `reports` are the names of the files that the caller will then write there.
    """
    if not isinstance(executor, Executor | None):
        hint = "for a Dask client, pass client.get_executor()"
        raise InputError(f"executor takes a concurrent.futures.Executor; {hint}")
    if at_once is not None and not (isinstance(at_once, int) and at_once >= 1):
        raise InputError(f"jobs takes a whole number from 1, not {at_once!r}")
    for entry in entries:  # Refuse now whatever would stop a run later.
        for part in (entry.recipe or entry.spec).imports:
            if part.startswith("__main__."):
                raise InputError(f"{part}: a run has a process of its own; move this to a module")
        if entry.plan and (run := entry.run):
            run.refuse_other_content()
            if not entry.is_trained:
                with located(entry.method):
                    entry.plan.check(fresh=not run.checkpoint.exists())
    _claim(out, [*reports, *_PARTS])
    jobs = [
        Job(entry.name, partial(_train_and_measure, entry, out.absolute()), partial(_done, entry))
        for entry in entries
        if not findings_of(entry, out)
    ]
    if jobs:
        progress.say(f"{len(jobs)} of {len(entries)} runs to do, logged in {out / 'logs'}")
    failures = run_jobs(jobs, out.absolute(), executor, at_once)
    if len(failures) == len(entries):
        name, cause = next(iter(failures.items()))
        raise RunError(f"every run failed ({name}: {cause}); see {out / 'logs'}")
    return failures


def _claim(out: Path, names: Sequence[str]) -> None:
    """`study.json` lists the names in `out` that are ours to replace."""
    ours = read_stamped_json(out / "study.json").get("files", [])
    if not ours and all((out / part).is_dir() for part in (*_PARTS, "runs", ".locks")):
        ours = names  # Release 0.3.0 made these folders, and kept no list.
    if not ours and any(out.glob("[!.]*")) and not (out / "runs").is_dir():
        raise InputError(f"{out}: holds other files, and no runs; choose another --out")
    check_output_folder(out, names, ours)
    with located(out), refusing("cannot be written: {}", OSError):
        out.mkdir(parents=True, exist_ok=True)
        write_json(out / "study.json", {"format": FORMAT, "files": sorted({*ours, *names})})
        for part in (*_PARTS, ".locks"):
            (out / part).mkdir(exist_ok=True)


def _train_and_measure(entry: Entry, out: Path) -> None:
    if entry.plan and not entry.is_trained:
        recipe, given = out / "recipes" / f"{entry.name}.toml", entry.plan.given
        write_text(recipe, to_toml(entry.plan.recipe))
        in_memory = isinstance(given, Dataset) and not entry.plan.recipe.run.data
        train(recipe, entry.model.parent, task=given if in_memory else None)
    findings_of(entry, out, measure=True)


def _done(entry: Entry) -> float:
    """The share of the work that the checkpoint shows. The run itself reports a damaged one."""
    with suppress(Exception), np.load(entry.model.with_name("checkpoint.npz")) as checkpoint:
        return (
            _TRAINING_SHARE * int(checkpoint["step"]) / entry.plan.recipe.steps if entry.plan else 0
        )
    return 0.0
