"""`train`: plan a run, and take it through its tries. Until the first step it needs no backend."""

import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType, ModuleType
from typing import TYPE_CHECKING

from keras_lss.errors import InputError, located
from keras_lss.migrate.formats import as_begun
from keras_lss.recipe.loading import (
    Overrides,
    RecipeSource,
    as_pairs,
    changed,
    load_recipe,
    with_steps,
)
from keras_lss.recipe.settings import Recipe
from keras_lss.recipe.table import Keys, validate
from keras_lss.recipe.tasks import CircuitTable, keys_of, task_class
from keras_lss.runtime import progress
from keras_lss.runtime.files import replacing
from keras_lss.runtime.machine import Cluster
from keras_lss.runtime.shipped import find_model, recipe_name
from keras_lss.runtime.startup import start_backend, unused_gpu
from keras_lss.spec import ModelSpec
from keras_lss.storage import Opened, read_spec
from keras_lss.tasks.base import BaseTask, Dataset
from keras_lss.tasks.datasets import Examples
from keras_lss.tasks.files import Columns
from keras_lss.tasks.given import Function
from keras_lss.tasks.task import Task
from keras_lss.training.batches import Pair
from keras_lss.training.circuit_batches import GivenCircuits
from keras_lss.training.plan import Plan, held_out
from keras_lss.training.run_folder import RunFolder

if TYPE_CHECKING:
    from keras.callbacks import Callback

    from keras_lss.solver import Solver

OwnTask = BaseTask | Dataset | Function
_SEEDS_APART = 1_000  # So that a later try is no other run's first.
_SYMBOL_OPTIONS = ("input_alphabet", "output_alphabet", "room", "symbols", "input_symbols")
_KEYS = {"seed": "seed", "tries": "run.tries", "init": "run.init", "data": "run.data"}
_KEYS["columns"] = "task.options.columns"
_OF_A_TRY = ("seed", "steps", "training_seconds", "accuracy", "gave_up", "verdict")


@dataclass(frozen=True)
class Run:
    """A finished run.

    Attributes:
        path: Its folder.
        recipe: Its settings, with all defaults.
        metrics: The content of its `metrics.json`.
    """

    path: Path
    recipe: Recipe = field(repr=False)
    metrics: Keys = field(repr=False)

    @cached_property
    def model(self) -> "Solver":
        """The trained model. Whoever trains a recipe has agreed to import its parts."""
        return Opened(self.path, self.recipe.imports).solver

    @property
    def verdict(self) -> str:
        """What validation showed, in words."""
        return self.metrics.get("verdict", "")


def train(
    recipe: RecipeSource,
    out: str | Path | None = None,
    *,
    seed: int | None = None,
    steps: int | None = None,
    tries: int | None = None,
    overrides: Overrides | None = None,
    callbacks: "Sequence[Callback] | None" = None,
    init: str | Path | Run | None = None,
    data: str | Path | None = None,
    columns: Columns = None,
    task: OwnTask | None = None,
    workers: int | None = None,
    verbose: bool = True,
) -> Run:
    """Trains a recipe, or resumes its run. A finished run is left as it is.

    Args:
        recipe: A shipped name, a path, or a dict shaped like the TOML.
        out: The run folder. The default is `runs/RECIPE-seedN`.
        seed: In place of the recipe's.
        steps: Scales the stages and the warm-up, so that the run has this many steps.
        tries: How often to train at the most, while validation falls short.
        overrides: Maps dotted keys, such as `"model.hidden_dim"`, to values.
        callbacks: Keras callbacks, which see the whole run as one `fit`.
        init: A model or a run whose weights to start from.
        data: A file of examples to train on.
        columns: The columns of that file that hold the inputs and the answers.
        task: A `TextTask`, `ArrayTask` or `GraphTask`, a function `draw(rng, size)`, or a
            `parts.Task`, in place of the recipe's task.
        workers: How many processes draw batches.
        verbose: Whether to show progress and the verdict, on standard error.

    Examples:

        run = keras_lss.train("sequences", data="pairs.csv", out="run")
        print(run.verdict)
    """
    keys = {"seed": seed, "tries": tries, "init": init, "data": data, "columns": columns}
    plan = plan_run(recipe, overrides, out, steps=steps, task=task, workers=workers, keys=keys)
    run = lead(plan, callbacks or (), verbose)
    if verbose and run.verdict:
        progress.say(run.verdict)
    return run


def training_batches(recipe: RecipeSource, overrides: Overrides | None = None) -> Iterator[Pair]:
    """Yields a recipe's batches, one for each step, for the `fit` of a model that is built by hand.

    Each is `(x, y)`. Both are dicts with an entry for each of the stage's `one_step` and `unroll`.

    Args:
        recipe: A shipped name, a path, or a dict shaped like the TOML.
        overrides: Maps dotted keys to values.
    """
    plan = plan_run(recipe, overrides)
    return (plan.batches(step) for step in range(plan.recipe.steps))


def plan_run(
    recipe: RecipeSource,
    overrides: Overrides | None = None,
    out: str | Path | None = None,
    *,
    steps: int | None = None,
    task: OwnTask | None = None,
    workers: int | None = None,
    cluster: Cluster | None = None,
    keys: Mapping[str, object] = MappingProxyType({}),
) -> Plan:
    """Read the recipe and any data. `keys` are those arguments of `train` that are in `_KEYS`."""
    if not isinstance(init := keys.get("init"), Run | str | Path | None):
        raise InputError("init takes a run, or a model's name or path; save the model first")
    keys = {**keys, "init": init.path if isinstance(init, Run) else init}
    named = {} if task is None else keys_of(task)
    if isinstance(task, Dataset):  # Its sizes are known once some of it has been held out.
        named = {"kind": task.kind}
    own = {f"task.{key}": value for key, value in named.items()}
    own |= {_KEYS[key]: list(v) if isinstance(v, tuple) else v for key, v in keys.items()}
    changes = [*as_pairs(overrides or ()), *((k, v) for k, v in own.items() if v is not None)]
    loaded = load_recipe(recipe, changes)
    name = recipe_name(recipe) if isinstance(recipe, str | Path) else "recipe"
    out = Path(out or f"runs/{name}-seed{loaded.seed}")
    loaded = as_begun(load_recipe, recipe, changes, out) or loaded
    loaded = loaded if steps is None else with_steps(loaded, steps)
    loaded, given = _with_examples(loaded, task if isinstance(task, Dataset) else None, out)
    plan = Plan(loaded, given, out, cluster or Cluster(), workers)
    if loaded.run.tries == 1 or not (obstacle := _why_one_try(plan)):
        return plan
    if keys.get("tries"):  # A recipe's own tries hold only where they can.
        raise InputError(f"--tries needs {obstacle}")
    return replace(plan, recipe=changed(loaded, {"run": {"tries": 1}}))


def _with_examples(
    recipe: Recipe, given: Dataset | None, out: Path
) -> tuple[Recipe, Dataset | None]:
    """Any examples of the user's, and the recipe with the sizes of those that it trains on."""
    if path := recipe.run.data:
        if given:
            raise InputError("give the examples once: as task, or as data")
        if not Path(path).exists() and (out / "metrics.json").is_file():  # It needs them no more.
            return _with_data(recipe, load_recipe(out / "recipe.toml").task.model_dump()), None
        given = _read_data(recipe, Path(path))
    if not given:
        return recipe, None
    recipe = _with_data(recipe, given.task_keys)
    if not recipe.validation.data and (trained := held_out(recipe, given)[0]) is not given:
        sizes = map(recipe.task.task.size_of, trained or ())
        recipe = _with_data(recipe, {"size": max(1, *sizes)})
    return recipe, given


def _why_one_try(plan: Plan) -> str | None:
    if plan.cluster.processes > 1:
        return "a run in one process"
    has_data = plan.given or not plan.recipe.run.data  # A finished run's may be gone.
    if has_data and not (plan.recipe.validation.sizes or plan.split[1]):
        return "something to validate on: validation.sizes, data or hold_out"
    return None


def _read_data(recipe: Recipe, path: Path) -> Dataset:
    table = recipe.task
    if isinstance(table, CircuitTable):
        return GivenCircuits(path, ModelSpec.of(recipe))
    if not table.given_only:
        if not isinstance(table.task, Task):
            raise InputError(f"{table.kind} draws its own graphs; for yours, use the recipe graphs")
        examples = list(ModelSpec.of(recipe).read(path))
        with located(path):
            return Examples(table.task, examples)
    options = table.options or {}
    if recipe.run.init and Path(recipe.run.init).exists():  # Its symbols must keep their numbers.
        with located("--init"):
            first = read_spec(find_model(recipe.run.init)).task_table
        stored = getattr(first, "options", None) or {}
        options = {key: stored[key] for key in _SYMBOL_OPTIONS if key in stored} | options
    return getattr(task_class(table.kind), "load", Examples.load)(path, **options)


def _with_data(recipe: Recipe, task_keys: Keys) -> Recipe:
    """The recipe, with a task that has the sizes of given examples."""
    settings = recipe.model_dump(exclude_none=True)
    keys = ("kind", "size", "options") if recipe.task.given_only else ("size",)
    if isinstance(recipe.task, CircuitTable):
        keys = ("nodes", "max_depth", "leaves")
        for stage in settings["stages"].values():
            for examples in (stage[kind] for kind in ("one_step", "unroll") if kind in stage):
                for key in ("min_nodes", *keys):  # These are for drawn circuits.
                    examples.pop(key, None)
    settings["task"] |= {key: task_keys[key] for key in keys if key in task_keys}
    return validate(Recipe, settings)


def lead(plan: Plan, callbacks: "Sequence[Callback]" = (), verbose: bool = True) -> Run:
    """Be the only process of a run, or its rank 0."""
    folder = plan.folder
    folder.refuse_other_content()
    if folder.metrics():  # Nothing is written, so the folder may be read-only.
        if verbose:
            print(f"{folder.path}: this run has finished, and is left as it is", file=sys.stderr)
        if plan.cluster.processes > 1:
            _joined(plan).announce(plan.recipe, finished=True)
    elif plan.recipe.run.tries > 1:
        tries = _tries(plan)
        with folder.claim():
            _keep_the_best(folder, tries, callbacks, verbose)
    else:
        plan.check()
        with folder.claim():
            run = _joined(plan)
            if not run.announce(plan.recipe, finished=bool(folder.metrics())):
                run.train(plan, callbacks, verbose)
    return Run(folder.path, plan.recipe, folder.metrics())


def _tries(plan: Plan) -> list[Plan]:
    """A plan for each try, all checked before the first begins."""
    recipe, plans = plan.recipe, []
    retries: list[Mapping[str, object]] = [{}, *(recipe.run.retry or ())]
    single = changed(recipe, {"run": {"tries": 1, "retry": None}})
    for index, left in enumerate(reversed(range(recipe.run.tries))):
        seeded = changed(single, {"seed": (recipe.seed + _SEEDS_APART * index) % 2**31})
        with located(f"run.retry, for try {index + 1}"):
            own = changed(seeded, retries[min(index, len(retries) - 1)])
        out = plan.folder.tries / str(index + 1)
        plans.append(replace(plan, recipe=own, out=out, tries_left=left))
    for each in plans[: len(retries)]:
        each.check(reads_init=False)
    return plans


def _keep_the_best(
    folder: RunFolder, tries: list[Plan], callbacks: "Sequence[Callback]", verbose: bool
) -> None:
    """Each try is a run of its own inside `folder`, so the whole resumes as any run does."""
    folder.record_start(0, {})
    runs = []
    for number, plan in enumerate(tries, 1):
        runs.append(lead(plan, callbacks, verbose))
        if runs[-1].metrics["passed"]:
            break
        if verbose:
            progress.say(f"try {number} of {len(tries)} fell short. {runs[-1].verdict}")
    best = max(runs, key=lambda run: (run.metrics["accuracy"], not run.metrics["gave_up"]))
    with replacing(folder.model) as scratch:
        shutil.copyfile(find_model(best.path), scratch)
    number = runs.index(best) + 1
    verdict = f"Kept try {number} of {len(runs)}. " * (len(runs) > 1) + best.verdict
    record = [{key: run.metrics[key] for key in _OF_A_TRY} for run in runs]
    folder.finish(best.metrics | {"verdict": verdict, "kept": number, "tries": record})


def follow(plan: Plan) -> None:
    """Be a rank past 0."""
    plan.check(reads_init=False)
    run = _joined(plan)
    if not run.announce(plan.recipe, finished=False):
        run.follow(plan)


def _joined(plan: Plan) -> ModuleType:
    start_backend(plan.cluster, ModelSpec.of(plan.recipe))
    if advice := unused_gpu():
        progress.warn(advice)
    from keras_lss.training import run

    return run
