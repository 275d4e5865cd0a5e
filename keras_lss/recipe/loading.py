"""From a TOML file or a dict, and overrides, to a checked `Recipe`, and back."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from keras_lss import compat
from keras_lss.errors import InputError, located, refuse_newer
from keras_lss.recipe.overrides import Overrides, as_pairs, merged, put
from keras_lss.recipe.settings import FORMAT, Recipe
from keras_lss.recipe.table import validate
from keras_lss.runtime.files import open_text
from keras_lss.runtime.shipped import find_recipe, shipped_models

MAX_CHARACTERS = 32_000_000  # Room for the tables of a task of 1,000 symbols.

RecipeSource = str | Path | Mapping[str, Any] | Recipe

_LIST_OF_NUMBERS = re.compile(r"\[\n(?: +[-+.e0-9]+,\n)+ *\]")


def load_recipe(source: RecipeSource, overrides: Overrides = ()) -> Recipe:
    """Read a recipe: a path, a shipped name, or a dict shaped like the TOML."""
    if not isinstance(source, str | Path | Mapping | Recipe):
        raise InputError(f"a recipe is a name, a path or a dict, not {type(source).__name__}")
    path = find_recipe(source) if isinstance(source, str | Path) else None
    given: Any = source.model_dump(exclude_none=True) if isinstance(source, Recipe) else source

    def load(anchor: str) -> Recipe:
        settings = (
            _read(path, (), anchor) if path else _resolved(merged({}, given), Path(), (), anchor)
        )
        for key, value in pairs:
            with located(f"--set {key}"):
                put(settings, key, value)
        _anchor_paths(settings, Path())
        return validate(Recipe, compat.recipe_settings(settings))

    with located(source if path else "the recipe"):
        pairs = list(as_pairs(overrides))
        compat.respelled({key[6:]: value for key, value in pairs if key.startswith("model.")})
        # The first reading finds the anchor, and the second adds the tables `with_anchor` for it.
        recipe = load("")
        anchor = getattr(recipe.model, "anchor", "argmax")
        return recipe if anchor == "argmax" else load(anchor)


def to_toml(recipe: Recipe) -> str:
    text = tomli_w.dumps(recipe.model_dump(exclude_none=True))
    return _LIST_OF_NUMBERS.sub(lambda found: f"[{' '.join(found[0].split()[1:-1])[:-1]}]", text)


def differences(old: Recipe, new: Recipe) -> list[str]:
    """The settings that differ, each as `key: old -> new`."""
    before, after = (
        {"order of stages": list(recipe.stages), **dict(_flatten(recipe.model_dump()))}
        for recipe in (old, new)
    )
    return [
        f"{key}: {before.get(key)!s:.80} -> {after.get(key)!s:.80}"
        for key in before | after
        if before.get(key) != after.get(key)
    ]


def _read(path: Path, extended_by: tuple[Path, ...], anchor: str) -> dict[str, Any]:
    if path.resolve() in extended_by:
        raise InputError("the recipes extend each other in a circle")
    with open_text(path) as file:
        text = file.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"is longer than the limit of {MAX_CHARACTERS:,} characters")
    try:
        settings = tomllib.loads(text.replace("\xa0", " "))
    except (ValueError, RecursionError) as error:
        raise InputError(f"is not valid TOML: {error}") from None
    return _resolved(settings, path.parent, (*extended_by, path.resolve()), anchor)


def _resolved(
    settings: dict[str, Any], folder: Path, extended_by: tuple[Path, ...], anchor: str
) -> dict[str, Any]:
    """`settings` on top of the recipe that it extends. What it names is found in `folder`."""
    if not settings:
        raise InputError("the recipe is empty")
    refuse_newer(settings.get("format"), FORMAT)
    variants = settings.pop("with_anchor", {})
    if not (isinstance(variants, dict) and isinstance(variants.get(anchor, {}), dict)):
        raise InputError("with_anchor holds a table of changes for each anchor that it names")
    settings = merged(settings, variants.get(anchor, {}))
    _anchor_paths(settings, folder)
    if isinstance(settings.get("model"), dict):
        settings["model"] = compat.respelled(settings["model"])
    if (name := settings.pop("extends", None)) is None:
        return settings
    if not isinstance(name, str | Path):
        raise InputError("extends takes a recipe's name or path")
    beside = [p for p in (folder / name, folder / f"{name}.toml") if p.is_file()]
    # A recipe may extend the shipped one whose name it shares.
    others = [p for p in beside if p.resolve() not in extended_by[-1:]]
    with located(f"extends {name}"):
        base = _read(others[0] if others else find_recipe(name), extended_by, anchor)
    return merged(base, settings)


def _anchor_paths(settings: dict[str, Any], folder: Path) -> None:
    """Make the paths in `settings` absolute, so that they hold from any working folder."""
    sections = (settings.get(key) for key in ("task", "run", "validation"))
    task, run, validation = (table if isinstance(table, dict) else {} for table in sections)
    tables = task["tables"] if isinstance(task.get("tables"), dict) else {}
    places = [(tables, name) for name in tables] + [
        (run, "init"),
        (run, "data"),
        (validation, "data"),
    ]
    for table, key in places:
        path = table.get(key)
        shipped = table is run and key == "init" and path in list(shipped_models())
        if isinstance(path, str | Path) and str(path) != "-" and not shipped:
            table[key] = str((folder / path).absolute())


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
