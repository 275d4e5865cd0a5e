"""From recipes, seeds and a grid to the list of runs."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import quote

from keras_lss.errors import InputError
from keras_lss.recipe.loading import Overrides, RecipeSource, as_pairs, load_recipe
from keras_lss.recipe.models import LatentModel
from keras_lss.recipe.settings import Recipe
from keras_lss.runtime.machine import Cluster
from keras_lss.runtime.shipped import recipe_name
from keras_lss.training.plan import Plan

# A list of recipes, or a mapping from a name for the report to a recipe.
Recipes = Sequence[RecipeSource] | Mapping[str, RecipeSource]
# `section.key=a,b` strings, or a mapping from `section.key` to its values.
Grid = Sequence[str] | Mapping[str, Sequence[Any]]

_OWN_SEEDS = re.compile(r"(.+)@([0-9]+(?:,[0-9]+)*)")
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[{]*[\]}])")


@dataclass(frozen=True)
class Entry:
    """One run. `method` is the recipe's name, and its point of the grid."""

    method: str
    plan: Plan

    @property
    def recipe(self) -> Recipe:
        return self.plan.recipe

    @property
    def is_latent(self) -> bool:
        return isinstance(self.recipe.model, LatentModel)

    @property
    def name(self) -> str:
        return _run_name(self.method, self.recipe.seed)


def _run_name(method: str, seed: int) -> str:
    return f"{quote(method.replace(' ', '-'), safe='=,')}-seed{seed}"


def _without_data(source: RecipeSource, overrides: Overrides, name: str) -> Plan:
    return Plan(load_recipe(source, overrides), None, Cluster())


def plan(
    recipes: Recipes,
    seeds: Sequence[int],
    grid: Grid,
    overrides: Overrides,
    plan_run: Callable[[RecipeSource, Overrides, str], Plan] = _without_data,
) -> list[Entry]:
    """A recipe written `NAME@0,1` takes those seeds in place of `seeds`."""
    entries = []
    for (name, source, own_seeds), *point in product(_named(recipes), *_axes(grid)):
        method = " ".join([name, *(label for label, _ in point)])
        for seed in own_seeds or seeds:
            changes = [*as_pairs(overrides), *(change for _, change in point), ("seed", seed)]
            entries.append(Entry(method, plan_run(source, changes, _run_name(method, seed))))
    if not entries:
        raise InputError(
            "a comparison needs a recipe, a seed, and a value for each key of the grid"
        )
    for name, count in Counter(entry.name for entry in entries).items():
        if count > 1:
            raise InputError(f"{name} is listed twice; recipes need different file names")
    return entries


def _named(recipes: Recipes) -> Iterator[tuple[str, RecipeSource, list[int]]]:
    if isinstance(recipes, Mapping):
        given: list[tuple[str | None, RecipeSource]] = [(str(n), r) for n, r in recipes.items()]
    else:
        given = [(None, r) for r in ([recipes] if isinstance(recipes, str | Path) else recipes)]
    for number, (name, source) in enumerate(given, 1):
        seeds = []
        if isinstance(source, str) and (own := _OWN_SEEDS.fullmatch(source)):
            source, seeds = own[1], [*map(int, own[2].split(","))]
        default = recipe_name(source) if isinstance(source, str | Path) else f"recipe{number}"
        yield name or default, source, seeds


def _axes(grid: Grid) -> Iterator[list[tuple[str, tuple[str, Any]]]]:
    """For each key: the label and the change of each of its values."""
    for axis in [grid] if isinstance(grid, str) else grid:
        if isinstance(grid, Mapping):
            key, shown = axis, (json.dumps(value, default=str).strip('"') for value in grid[axis])
            points = [(f"{key}={s}", (key, v)) for s, v in zip(shown, grid[axis], strict=True)]
        else:
            key, _, values = (part.strip() for part in axis.partition("="))
            if not (key and values):
                raise InputError(f"--grid {axis}: expected section.key=value,value,…")
            labels = [f"{key}={value.strip()}" for value in _COMMA_OUTSIDE_BRACKETS.split(values)]
            points = list(zip(labels, as_pairs(labels), strict=True))
        if key == "seed":
            raise InputError(f"--grid {axis}: use --seeds")
        yield points
