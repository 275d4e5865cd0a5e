"""A study's runs: which there are, and what its folder holds of each."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np

from keras_lss.comparison.jobs import Job, run_jobs
from keras_lss.errors import InputError, RunError, located, refusing
from keras_lss.recipe.loading import Overrides, RecipeSource, as_pairs, load_recipe, to_toml
from keras_lss.recipe.settings import Recipe
from keras_lss.recipe.table import Keys
from keras_lss.runtime import progress
from keras_lss.runtime.files import check_output_folder, write_json, write_text
from keras_lss.runtime.shipped import MODEL_FILE, find_model, recipe_name, shipped_recipes
from keras_lss.scoring import Row, read_rows, score
from keras_lss.spec import ModelSpec
from keras_lss.storage import Consent, Opened
from keras_lss.tasks.base import BaseTask
from keras_lss.training.api import Run, lead, plan_run
from keras_lss.training.plan import Plan
from keras_lss.training.run_folder import FORMAT, read_stamped_json

# A list of recipes or trained models, or a mapping from a name for the report to one.
Sources = Sequence[RecipeSource | Run] | Mapping[str, RecipeSource | Run]
# `section.key=a,b` strings, or a mapping from `section.key` to its values.
Grid = Sequence[str] | Mapping[str, Sequence[object]]
# A test set is known by its size (in a sweep of depths, by its depth), or by its file's name.
TestSet = int | str

# Any architecture here can compute a node from leaves, so one that cannot has not learned to.
LEARNED = 0.99
_PARTS = ("recipes", "scores", "logs")
_TRAINING_SHARE = 0.8  # Of the progress shown for a run. The rest is scoring.


class Sweep(NamedTuple):
    # In order, the keywords of `score` for each test set, with the `digest` of any `data`.
    tests: Mapping[TestSet, Keys] | Mapping[int, Keys]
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
    probe: partial[dict[str, object]] | None = None  # From the model to further facts about it.

    @property
    def seed(self) -> int | None:
        return self.recipe.seed if self.recipe else None

    @property
    def trained_size(self) -> int:
        return (self.recipe and self.recipe.task.size) or 0

    @property
    def name(self) -> str:
        return _run_name(self.method, self.seed)

    @property
    def metrics(self) -> Keys:
        """Empty until its training has finished, and for a lone file."""
        return read_stamped_json(self.model.with_name("metrics.json")) if self.recipe else {}


@dataclass(frozen=True)
class Result:
    """One model's scores."""

    method: str
    seed: int | None
    parameters: int
    seconds: list[float]  # Of each try at training it, where that is on record.
    entry: Entry = field(repr=False)
    facts: Keys = field(repr=False)  # What the entry's probe found.
    # The rows of `eval --csv` for each set. One past the end of its sweep has none.
    sets: dict[TestSet, list[Row]] = field(repr=False)

    @property
    def rows(self) -> list[Row]:
        return [row for rows in self.sets.values() for row in rows]

    @property
    def has_factors(self) -> bool:
        return self.rows[0]["all_factors"] is not None

    def at(self, test: TestSet) -> list[Row]:
        return self.sets.get(test, [])

    def solved(self, test: TestSet, iterations: float = np.inf, by: str = "solved") -> float:
        """The share solved within `iterations`. It is 0 for a set that was not scored."""
        solved = [row[by] and row["iterations"] <= iterations for row in self.at(test)]
        return sum(solved) / max(len(solved), 1)

    def right_at_depth(self, test: TestSet, depth: int) -> float | None:
        """The share of the nodes at `depth` that are right, in the circuits of this set."""
        deep = [row for row in self.at(test) if len(row["nodes_by_depth"]) > depth]
        count = sum(row["nodes_by_depth"][depth] for row in deep)
        return sum(row["right_by_depth"][depth] for row in deep) / count if count else None

    @property
    def undertrained(self) -> bool:
        first, rows = next(iter(self.sets.items()))
        if max(row["nodes"] for row in rows) > self.entry.trained_size:
            return False
        if not self.entry.spec.task.has_depths:
            return self.solved(first) < 0.5
        return (right := self.right_at_depth(first, 1)) is not None and right < LEARNED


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
        stem = recipe_name(source) if isinstance(source, str | Path) else f"recipe{number}"
        for point, seed in product(product(*_axes(grid)), own_seeds):
            method = " ".join([str(name or stem), *(label for label, _ in point)])
            changes = [*as_pairs(overrides), *(change for _, change in point), ("seed", seed)]
            folder = out.absolute() / "runs" / _run_name(method, seed)
            plan = plan_run(source, changes, folder, task=task)
            spec = ModelSpec.of(plan.recipe)
            entries.append(Entry(method, folder / MODEL_FILE, spec, plan.recipe, plan))
    if not entries:
        raise InputError("a comparison needs a recipe, a seed, and a value for each key of grid")
    if (grid or overrides or [*seeds] != [0]) and not any(entry.plan for entry in entries):
        raise InputError("--seeds, --grid and --set have no effect on models that are trained")
    names = [entry.name for entry in entries]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{twice[0]} is listed twice; recipes and models need different names")
    return entries


def _is_model(source: str | Path, shipped: bool) -> bool:
    """A shipped recipe's name wins over a folder of that name, which `./name` still reaches."""
    stored = Path(source).is_dir() or Path(source).suffix == ".keras"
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


def complete(
    entries: Sequence[Entry],
    out: Path,
    reports: Sequence[str],
    executor: Executor | None,
    at_once: int | None,
) -> tuple[dict[str, list[Result]], dict[str, str]]:
    """Train and measure what `out` lacks. Returns each sweep's results, and why any run failed.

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
        if entry.plan:
            entry.plan.folder.refuse_other_content()
            if not entry.metrics:
                with located(entry.method):
                    entry.plan.check()
    _claim(out, [*reports, *_PARTS])
    jobs = [
        Job(entry.name, partial(_train_and_measure, entry, out.absolute()), partial(_done, entry))
        for entry in entries
        if not _results_of(entry, out)
    ]
    if jobs:
        progress.say(f"{len(jobs)} of {len(entries)} runs to do, logged in {out / 'logs'}")
    failures = run_jobs(jobs, out.absolute(), executor, at_once)
    if len(failures) == len(entries):
        name, cause = next(iter(failures.items()))
        raise RunError(f"every run failed ({name}: {cause}); see {out / 'logs'}")
    results = defaultdict(list)
    for entry in entries:
        for sweep, result in _results_of(entry, out).items():
            results[sweep].append(result)
    return results, failures


def _results_of(entry: Entry, out: Path, measure: bool = False) -> dict[str, Result]:
    """For each sweep, from `out`. What is missing there is measured, or else there are none.

    A file's name is a digest of the weights, the examples and the options, so it is never stale.
    """
    if not (metrics := entry.metrics) and entry.plan:
        return {}
    opened = Opened(entry.model, entry.spec.imports)  # The user has agreed to these by now.
    weights = hashlib.sha256(entry.model.read_bytes())

    def path_of(options: Keys, suffix: str) -> Path:
        digest = weights.copy()
        digest.update(repr(sorted((k, v) for k, v in options.items() if k != "data")).encode())
        return out / "scores" / f"{entry.name}.{digest.hexdigest()[:16]}.{suffix}"

    found: dict[str, dict[TestSet, list[Row]]] = {}
    for name, (tests, until_none) in entry.sweeps.items():
        found[name] = {test: [] for test in tests}
        for test, options in tests.items():
            if not (path := path_of(options, "csv")).exists():
                if not measure:
                    return {}
                keywords = {key: value for key, value in options.items() if key != "digest"}
                score(opened.solver, csv=path, **keywords)
            rows = found[name][test] = read_rows(path, options["count"])
            if until_none and not any(row[until_none] for row in rows):
                break
    if not (path := path_of(entry.probe.keywords if entry.probe else {}, "json")).exists():
        if not measure:
            return {}
        probed = entry.probe(opened.solver) if entry.probe else {}
        write_json(path, {"format": FORMAT, "parameters": opened.solver.count_params(), **probed})
    facts = read_stamped_json(path)
    seconds = [each["training_seconds"] for each in metrics.get("tries", [metrics]) if each]
    about = entry.method, entry.seed, facts["parameters"], seconds, entry, facts
    return {name: Result(*about, sets) for name, sets in found.items()}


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
    if entry.plan and not entry.metrics:
        write_text(out / "recipes" / f"{entry.name}.toml", to_toml(entry.plan.recipe))
        lead(entry.plan)
        progress.say(entry.metrics.get("verdict", ""))
    _results_of(entry, out, measure=True)


def _done(entry: Entry) -> float:
    """The share of the work that the first try's checkpoint shows, if it can be read."""
    with suppress(Exception), np.load(min(entry.model.parent.rglob("checkpoint.npz"))) as stored:
        return _TRAINING_SHARE * int(stored["step"]) / entry.recipe.steps if entry.recipe else 0
    return 0
