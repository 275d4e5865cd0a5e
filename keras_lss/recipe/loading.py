"""From a TOML file or a dict, and overrides, to a checked `Recipe`, and back."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from keras_lss import compat
from keras_lss.errors import InputError, located, refuse_newer, refusing
from keras_lss.recipe.overrides import Overrides, as_pairs, merged, put
from keras_lss.recipe.settings import FORMAT, Recipe
from keras_lss.recipe.table import validate
from keras_lss.runtime.files import open_text
from keras_lss.runtime.shipped import find_recipe, shipped_models

MAX_CHARACTERS = 32_000_000  # Room for the tables of a task of 1,000 symbols.
PATH_KEYS = (("run", "init"), ("run", "data"), ("validation", "data"))

RecipeSource = str | Path | Mapping[str, Any] | Recipe
# What a recipe extends, and then itself, each with the folder in which its paths start.
Layers = list[tuple[Path, dict[str, Any]]]

_LIST_OF_NUMBERS = re.compile(r"\[\n(?: +[-+.e0-9]+,\n)+ *\]")


def load_recipe(source: RecipeSource, overrides: Overrides = ()) -> Recipe:
    """Read a recipe: a path, a shipped name, or a dict shaped like the TOML."""
    if not isinstance(source, str | Path | Mapping | Recipe):
        raise InputError(f"a recipe is a name, a path or a dict, not {type(source).__name__}")
    path = find_recipe(source) if isinstance(source, str | Path) else None
    given: Any = source.model_dump(exclude_none=True) if isinstance(source, Recipe) else source

    def load(anchor: str) -> Recipe:
        settings: dict[str, Any] = {}
        for folder, layer in layers:
            settings = merged(settings, _for_anchor(layer, folder, anchor))
        for key, value in pairs:
            with located(f"--set {key}"):
                put(settings, key, value)
        _anchor_paths(settings, Path())
        return validate(Recipe, compat.recipe_settings(settings))

    with located(source if path else "the recipe"):
        pairs = list(as_pairs(overrides))
        compat.respelled({key[6:]: value for key, value in pairs if key.startswith("model.")})
        layers = _read(path, ()) if path else _with_bases(merged({}, given), Path(), ())
        # Which of the tables `with_anchor` apply is known only once the rest are merged.
        recipe = load("")
        anchor = getattr(recipe.model, "anchor", "argmax")
        return recipe if anchor == "argmax" else load(anchor)


def to_toml(recipe: Recipe) -> str:
    text = tomli_w.dumps(recipe.model_dump(exclude_none=True))
    return _LIST_OF_NUMBERS.sub(lambda found: f"[{' '.join(found[0].split()[1:-1])[:-1]}]", text)


def differences(old: Recipe, new: Recipe) -> list[str]:
    return changed_keys(
        *({"order of stages": [*r.stages], **dict(_flatten(r.model_dump()))} for r in (old, new))
    )


def changed_keys(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """Each as `key: old -> new`."""
    keys = (key for key in {**before, **after} if before.get(key) != after.get(key))
    return [f"{key}: {before.get(key)!s:.80} -> {after.get(key)!s:.80}" for key in keys]


def _read(path: Path, extended_by: tuple[Path, ...]) -> Layers:
    if path.resolve() in extended_by:
        raise InputError("the recipes extend each other in a circle")
    with open_text(path) as file:
        text = file.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"is longer than the limit of {MAX_CHARACTERS:,} characters")
    with refusing("is not valid TOML: {}", ValueError, RecursionError):
        settings = tomllib.loads(text.replace("\xa0", " "))
    return _with_bases(settings, path.parent, (*extended_by, path.resolve()))


def _with_bases(settings: dict[str, Any], folder: Path, extended_by: tuple[Path, ...]) -> Layers:
    if not settings:
        raise InputError("the recipe is empty")
    refuse_newer(settings.get("format"), FORMAT)
    if (name := settings.pop("extends", None)) is None:
        return [(folder, settings)]
    if not isinstance(name, str | Path):
        raise InputError("extends takes a recipe's name or path")
    beside = [p for p in (folder / name, folder / f"{name}.toml") if p.is_file()]
    # A recipe may extend the shipped one whose name it shares.
    others = [p for p in beside if p.resolve() not in extended_by[-1:]]
    with located(f"extends {name}"):
        return [*_read(others[0] if others else find_recipe(name), extended_by), (folder, settings)]


def _for_anchor(layer: Mapping[str, Any], folder: Path, anchor: str) -> dict[str, Any]:
    settings = merged({}, layer)
    variants = settings.pop("with_anchor", {})
    if not (isinstance(variants, dict) and isinstance(variants.get(anchor, {}), dict)):
        raise InputError("with_anchor holds a table of changes for each anchor that it names")
    settings = merged(settings, variants.get(anchor, {}))
    _anchor_paths(settings, folder)
    if isinstance(settings.get("model"), dict):
        settings["model"] = compat.respelled(settings["model"])
    return settings


def _anchor_paths(settings: dict[str, Any], folder: Path) -> None:
    """Make the paths in `settings` absolute, so that they hold from any working folder."""
    sections = {name: table for name, table in settings.items() if isinstance(table, dict)}
    places = [(sections.get(name, {}), key) for name, key in PATH_KEYS]
    if isinstance(tables := sections.get("task", {}).get("tables"), dict):
        places += [(tables, name) for name in tables]
    for table, key in places:
        path = table.get(key)
        shipped = table is sections.get("run") and key == "init" and path in [*shipped_models()]
        if isinstance(path, str | Path) and str(path) != "-" and not shipped:
            table[key] = str((folder / path).absolute())


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
