"""From recipes, seeds and a grid to the list of runs."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from urllib.parse import quote

from keras_lss.errors import InputError
from keras_lss.recipe.loading import load_recipe
from keras_lss.recipe.settings import Recipe
from keras_lss.shipped import recipe_name

_OWN_SEEDS = re.compile(r"(.+)@([0-9]+(?:,[0-9]+)*)")
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[{]*[\]}])")


@dataclass(frozen=True)
class Entry:
    """One run. `method` is the recipe's name, and its point of the grid."""

    method: str
    source: str
    overrides: list[str]
    recipe: Recipe

    @property
    def name(self) -> str:
        return f"{quote(self.method.replace(' ', '-'), safe='=,')}-seed{self.recipe.seed}"


def plan(
    recipes: Sequence[str], seeds: Sequence[int], grid: Sequence[str], overrides: Sequence[str]
) -> list[Entry]:
    """A recipe written `NAME@0,1` takes those seeds in place of `seeds`."""
    entries = []
    for text, *point in product(recipes, *map(_axis, grid)):
        own = _OWN_SEEDS.fullmatch(text)
        source, its_seeds = (own[1], [*map(int, own[2].split(","))]) if own else (text, seeds)
        method = " ".join([recipe_name(source), *point])
        for seed in its_seeds:
            settings = [*overrides, *point, f"seed={seed}"]
            entries.append(Entry(method, source, settings, load_recipe(source, settings)))

    for name, count in Counter(entry.name for entry in entries).items():
        if count > 1:
            raise InputError(f"{name} is listed twice; recipes need different file names")
    tasks = {(e.recipe.task.modulus, e.recipe.task.operators): e.method for e in entries}
    if len(tasks) > 1:
        raise InputError(
            f"{' and '.join(list(tasks.values())[:2])} differ in modulus or operators, "
            "so they cannot be scored on the same circuits"
        )
    return entries


def _axis(text: str) -> list[str]:
    key, _, values = (part.strip() for part in text.partition("="))
    if not (key and values):
        raise InputError(f"--grid {text}: expected section.key=value,value,…")
    if key == "seed":
        raise InputError(f"--grid {text}: use --seeds")
    return [f"{key}={value.strip()}" for value in _COMMA_OUTSIDE_BRACKETS.split(values)]
