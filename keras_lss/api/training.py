"""`train`."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_lss.api.opening import Opened
from keras_lss.core.spec import ModelSpec
from keras_lss.errors import InputError
from keras_lss.recipe.loading import RecipeSource, load_recipe
from keras_lss.recipe.overrides import Overrides, as_pairs
from keras_lss.recipe.settings import Recipe
from keras_lss.runtime import progress
from keras_lss.runtime.machine import Cluster
from keras_lss.runtime.shipped import recipe_name
from keras_lss.runtime.startup import start_backend, unused_gpu
from keras_lss.training.plan import Plan, with_given_circuits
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
        return Opened(self.path, self.recipe.model.imports).solver


def train(
    recipe: RecipeSource,
    out: str | Path | None = None,
    *,
    seed: int | None = None,
    overrides: Overrides | None = None,
    callbacks: Sequence[Any] | None = None,
    init: "str | Path | Run | None" = None,
    data: str | Path | None = None,
    workers: int | None = None,
    verbose: bool = True,
) -> Run:
    """Train a recipe in the folder `out`, or resume it there. A finished run is left as it is.

    `recipe` is a shipped name, a path, or a dict shaped like the TOML. `overrides` maps dotted
    keys to values. `init` names a model to start from, and `data` a file of circuits to train on.
    """
    plan = plan_run(recipe, overrides, seed, init, data, Cluster(), workers)
    return lead(plan, folder_for(recipe, plan, out), callbacks or (), verbose)


def plan_run(
    recipe: RecipeSource,
    overrides: Overrides | None,
    seed: int | None,
    init: "str | Path | Run | None",
    data: str | Path | None,
    cluster: Cluster,
    workers: int | None,
) -> Plan:
    start = init.path if isinstance(init, Run) else init
    if start is not None and not isinstance(start, str | Path):
        raise InputError("init takes a run, or a model's name or path; save the model first")
    flags = {"seed": seed, "run.init": start, "run.data": data}
    changes = [*as_pairs(overrides or ()), *((k, v) for k, v in flags.items() if v is not None)]
    return Plan(*with_given_circuits(load_recipe(recipe, changes)), cluster, workers)


def folder_for(recipe: RecipeSource, plan: Plan, out: str | Path | None) -> RunFolder:
    name = recipe_name(recipe) if isinstance(recipe, str | Path) else "recipe"
    return RunFolder(Path(out or f"runs/{name}-seed{plan.recipe.seed}"), plan.recipe)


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
