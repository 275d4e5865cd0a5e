"""`train`."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_lss import compat
from keras_lss.api.opening import Opened
from keras_lss.core.curriculum import Dataset
from keras_lss.core.spec import ModelSpec
from keras_lss.core.task import BaseTask
from keras_lss.errors import InputError
from keras_lss.recipe.loading import RecipeSource, load_recipe
from keras_lss.recipe.overrides import Overrides, as_pairs
from keras_lss.recipe.settings import Recipe
from keras_lss.runtime import progress
from keras_lss.runtime.files import checked_path
from keras_lss.runtime.machine import Cluster
from keras_lss.runtime.shipped import recipe_name
from keras_lss.runtime.startup import start_backend, unused_gpu
from keras_lss.tasks.arrays import Function, name_of
from keras_lss.training.plan import Plan
from keras_lss.training.run_folder import RunFolder

if TYPE_CHECKING:
    from keras_lss.core.model import Solver


@dataclass(frozen=True)
class Run:
    """A finished run. `metrics` is its metrics.json."""

    path: Path
    recipe: Recipe = field(repr=False)
    metrics: dict[str, Any] = field(repr=False)

    @cached_property
    def model(self) -> "Solver":
        """Whoever trains a recipe has agreed to import its parts."""
        return Opened(self.path, self.recipe.imports).solver


def train(
    recipe: RecipeSource,
    out: str | Path | None = None,
    *,
    seed: int | None = None,
    overrides: Overrides | None = None,
    callbacks: Sequence[Any] | None = None,
    init: "str | Path | Run | None" = None,
    data: str | Path | None = None,
    task: BaseTask | Dataset | Function | None = None,
    workers: int | None = None,
    verbose: bool = True,
) -> Run:
    """Train a recipe in the folder `out`, or resume it there. A finished run is left as it is.

    `recipe` is a shipped name, a path, or a dict shaped like the TOML. `overrides` maps dotted
    keys to values. `init` names a model to start from, and `data` a file of examples to train on.
    `task` is a `TextTask`, an `ArrayTask`, a function `draw(rng, size)` or a `parts.Task`.
    """
    plan = plan_run(recipe, overrides, seed, init, data, Cluster(), workers, task, out)
    return lead(plan, folder_for(recipe, plan, out), callbacks or (), verbose)


def plan_run(
    recipe: RecipeSource,
    overrides: Overrides | None = None,
    seed: int | None = None,
    init: "str | Path | Run | None" = None,
    data: str | Path | None = None,
    cluster: Cluster | None = None,
    workers: int | None = None,
    task: BaseTask | Dataset | Function | None = None,
    out: str | Path | None = None,
) -> Plan:
    start = init.path if isinstance(init, Run) else init
    if start is not None and not isinstance(start, str | Path):
        raise InputError("init takes a run, or a model's name or path; save the model first")
    flags = {"seed": seed, "run.init": start, "run.data": data} | _naming(task)
    changes = [*as_pairs(overrides or ()), *((k, v) for k, v in flags.items() if v is not None)]
    loaded, given = load_recipe(recipe, changes), task if isinstance(task, Dataset) else None
    folder = _path(recipe, loaded, out)
    if begun := compat.earlier_edition(recipe, folder):
        loaded = load_recipe(begun, changes)
    elif steps := compat.earlier_steps(loaded, folder):
        loaded = load_recipe(recipe, [*steps, *changes])
    if loaded.run.data and given:
        raise InputError("give the arrays once: as task, or as data")
    if path := loaded.run.data:
        if not Path(path).exists() and (folder / "metrics.json").is_file():
            # A finished run needs its data no more.
            loaded = loaded.with_data(load_recipe(folder / "recipe.toml").task.model_dump())
        else:
            given = loaded.task.read_data(Path(path), ModelSpec.of(loaded))
    loaded = loaded.with_data(given.task_keys) if given else loaded
    return Plan(loaded, given, cluster or Cluster(), workers)


def _naming(task: BaseTask | Dataset | Function | None) -> dict[str, Any]:
    """The overrides that name a task which is given as an object."""
    if task is None:
        return {}
    if isinstance(task, Dataset):
        return {"task.kind": task.kind}
    if callable(task) and not isinstance(task, BaseTask | type):
        return {"task.kind": name_of(task)}
    if not isinstance(task, BaseTask):
        kinds = "a TextTask, an ArrayTask, a function draw(rng, size) or a parts.Task"
        raise InputError(f"task takes {kinds}, not {type(task).__name__}")
    kind = f"{type(task).__module__}.{type(task).__qualname__}"
    return {
        "task.kind": kind,
        "task.options": getattr(task, "options", None),
        "task.size": getattr(task, "size", None),
    }


def _path(source: RecipeSource, recipe: Recipe, out: str | Path | None) -> Path:
    name = recipe_name(source) if isinstance(source, str | Path) else "recipe"
    return checked_path(out or f"runs/{name}-seed{recipe.seed}")


def folder_for(source: RecipeSource, plan: Plan, out: str | Path | None) -> RunFolder:
    return RunFolder(_path(source, plan.recipe, out), plan.recipe, plan.digests)


def lead(plan: Plan, folder: RunFolder, callbacks: Sequence[Any] = (), verbose: bool = True) -> Run:
    """Be the only process of a run, or its rank 0."""
    folder.refuse_other_content()
    if folder.metrics():  # Nothing is written, so the folder may be read-only.
        if verbose:
            print(f"{folder.path}: this run has finished, and is left as it is", file=sys.stderr)
        if plan.cluster.processes > 1:
            _joined(plan).announce(plan.recipe, finished=True)
    else:
        plan.check(fresh=not folder.checkpoint.exists())
        with folder.claim():
            run = _joined(plan)
            if not run.announce(plan.recipe, finished=bool(folder.metrics())):
                run.train(folder, plan, callbacks, verbose)
    return Run(folder.path, plan.recipe, folder.metrics())


def follow(plan: Plan) -> None:
    """Be a rank past 0."""
    plan.check(fresh=False)
    run = _joined(plan)
    if not run.announce(plan.recipe, finished=False):
        run.follow(plan)


def _joined(plan: Plan) -> Any:
    start_backend(plan.cluster, ModelSpec.of(plan.recipe))
    if advice := unused_gpu():
        progress.warn(advice)
    from keras_lss.training import run

    return run
