"""From a TOML file or a dict, and overrides, to a checked `Recipe`, and back."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from math import ceil
from pathlib import Path
from typing import Any

import tomli_w

from keras_lss.errors import InputError, located, refuse_newer, refusing
from keras_lss.migrate import formats
from keras_lss.recipe.settings import FORMAT, Recipe
from keras_lss.recipe.table import Keys, validate
from keras_lss.runtime.files import open_text
from keras_lss.runtime.shipped import find_recipe, shipped_models, shipped_recipes

MAX_CHARACTERS = 32_000_000  # Room for the tables of a task of 1,000 symbols.
PATH_KEYS = (("run", "init"), ("run", "data"), ("validation", "data"))

RecipeSource = str | Path | Mapping[str, object] | Recipe
# `section.key=value` strings, or pairs or a mapping of `section.key` and a value.
Overrides = Sequence[str | tuple[str, object]] | Mapping[str, object]
# What a recipe extends, and then itself, each with the folder in which its paths start.
Layers = list[tuple[Path, Keys]]

_LIST_OF_NUMBERS = re.compile(r"\[\n(?: +[-+.e0-9]+,\n)+ *\]")


def load_recipe(
    source: RecipeSource, overrides: Overrides = (), *, earlier: bool = False
) -> Recipe:
    """Read a recipe: a path, a shipped name, or a dict shaped like the TOML.

    With `earlier`, names and defaults mean what they did before this format.
    """
    if not isinstance(source, str | Path | Mapping | Recipe):
        raise InputError(f"a recipe is a name, a path or a dict, not {type(source).__name__}")
    path = _find(source, earlier, as_base=False) if isinstance(source, str | Path) else None
    given: Any = source.model_dump(exclude_none=True) if isinstance(source, Recipe) else source

    def load(anchor: str) -> Recipe:
        settings: Keys = {}
        for folder, layer in layers:
            changes = _for_anchor(layer, folder, anchor)
            task = changes.get("task")
            _forget_options(settings, isinstance(task, dict) and task.get("kind"))
            settings = merged(settings, changes)
        _forget_options(settings, dict(pairs).get("task.kind"))
        for key, value in pairs:
            with located(f"--set {key}"):
                put(settings, key, value)
        _anchor_paths(settings, Path())
        stamps = [layer.get("format") for _, layer in layers]
        old = earlier or formats.is_old(stamps[-1])
        recipe = validate(Recipe, formats.merged_recipe(settings, old))
        if old or recipe.optimizer.warmup_steps <= recipe.steps // 2:
            return recipe
        return changed(recipe, {"optimizer": {"warmup_steps": recipe.steps // 4}})

    with located(source if path else "the recipe"):
        pairs = list(as_pairs(overrides))
        if path:
            layers = _read(path, (), earlier)
        else:
            layers = _with_bases(merged({}, given), Path(), (), earlier)
        # Which of the tables `with_anchor` apply is known only once the rest are merged.
        recipe = load("")
        anchor = getattr(recipe.model, "anchor", "argmax")
        return recipe if anchor == "argmax" else load(anchor)


def changed(recipe: Recipe, changes: Mapping[str, object]) -> Recipe:
    return validate(Recipe, merged(recipe.model_dump(exclude_none=True), changes))


def with_steps(recipe: Recipe, steps: int) -> Recipe:
    """With its stages and its warm-up scaled, so that the stages total `steps`.

    Any steps that `run.retry` sets are scaled by as much.
    """
    count = len(recipe.stages)
    if not (isinstance(steps, int) and steps >= count):
        raise InputError(f"--steps must be at least {count}, one for each stage, not {steps!r}")
    stages, start, end = {}, 0, 0
    for left, (name, stage) in zip(reversed(range(count)), recipe.stages.items(), strict=True):
        end += stage.steps
        length = min(max(round(end * steps / recipe.steps), start + 1), steps - left) - start
        stages[name], start = {"steps": length}, start + length
    ratio, retries = steps / recipe.steps, recipe.run.retry
    optimizer = {"warmup_steps": round(recipe.optimizer.warmup_steps * steps / recipe.steps)}
    run = {"retry": retries and [_scaled(changes, ratio) for changes in retries]}
    return changed(recipe, {"stages": stages, "optimizer": optimizer, "run": run})


def _scaled(keys: Keys, ratio: float) -> Keys:
    tables = {key: _scaled(table, ratio) for key, table in keys.items() if isinstance(table, dict)}
    counts = (key for key in ("steps", "warmup_steps") if isinstance(keys.get(key), int))
    return keys | tables | {key: ceil(keys[key] * ratio) for key in counts}


def to_toml(recipe: Recipe) -> str:
    text = tomli_w.dumps(recipe.model_dump(exclude_none=True))
    return _LIST_OF_NUMBERS.sub(lambda found: f"[{' '.join(found[0].split()[1:-1])[:-1]}]", text)


def differences(old: Recipe, new: Recipe) -> list[str]:
    flat = ({"order of stages": [*r.stages], **dict(_flatten(r.model_dump()))} for r in (old, new))
    return changed_keys(*flat)


def changed_keys(before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
    """Each as `key: old -> new`."""
    keys = (key for key in {**before, **after} if before.get(key) != after.get(key))
    return [f"{key}: {before.get(key)!s:.80} -> {after.get(key)!s:.80}" for key in keys]


def _find(name: str | Path, earlier: bool, as_base: bool) -> Path:
    """A recipe of an earlier format gets the edition that it was written against."""
    old = formats.old_edition(name)
    gone = as_base and str(name) not in shipped_recipes()
    return old if old and (earlier or gone) and not Path(name).is_file() else find_recipe(name)


def _read(path: Path, extended_by: tuple[Path, ...], earlier: bool) -> Layers:
    if path.resolve() in extended_by:
        raise InputError("the recipes extend each other in a circle")
    with open_text(path) as file:
        text = file.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"is longer than the limit of {MAX_CHARACTERS:,} characters")
    with refusing("is not valid TOML: {}", ValueError, RecursionError):
        settings = tomllib.loads(text.replace("\xa0", " "))
    chain = (*extended_by, path.resolve())
    return _with_bases(formats.recipe_file(settings), path.parent, chain, earlier)


def _with_bases(
    settings: Keys, folder: Path, extended_by: tuple[Path, ...], earlier: bool
) -> Layers:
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
        earlier = earlier or formats.is_old(settings.get("format"))
        base = others[0] if others else _find(name, earlier, as_base=True)
        return [*_read(base, extended_by, earlier), (folder, settings)]


def _forget_options(settings: Keys, kind: object) -> None:
    """A recipe that names another task does not inherit the options of the one before."""
    if kind and isinstance(task := settings.get("task"), dict) and task.get("kind", kind) != kind:
        task.pop("options", None)


def _for_anchor(layer: Mapping[str, object], folder: Path, anchor: str) -> Keys:
    settings = merged({}, layer)
    variants = settings.pop("with_anchor", {})
    if not (isinstance(variants, dict) and isinstance(variants.get(anchor, {}), dict)):
        raise InputError("with_anchor holds a table of changes for each anchor that it names")
    settings = merged(settings, variants.get(anchor, {}))
    _anchor_paths(settings, folder)
    return settings


def _anchor_paths(settings: Keys, folder: Path) -> None:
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


def _flatten(settings: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def merged(base: Mapping[str, object], changes: Mapping[str, object]) -> Keys:
    """Tables merge key by key. `false` in place of a table removes it."""
    result = dict(base)
    for key, value in changes.items():
        if isinstance(value, Mapping):
            old = result.get(key)
            result[key] = merged(old if isinstance(old, Mapping) else {}, value)
        elif value is False and isinstance(result.get(key), Mapping):
            del result[key]
        else:
            result[key] = value
    return result


def as_pairs(overrides: Overrides) -> Iterator[tuple[str, object]]:
    if isinstance(overrides, Mapping):
        yield from overrides.items()
        return
    for override in [overrides] if isinstance(overrides, str) else overrides:
        if isinstance(override, tuple):
            yield override
            continue
        with located(f"--set {override}"):
            key, equals, text = (part.strip() for part in override.partition("="))
            if not (key and equals):
                raise InputError("expected section.key=value")
            value = _value(text)
        # The one bare word that TOML reads as something else.
        yield key, "true" if key.endswith(".states") and value is True else value


def put(settings: Keys, key: str, value: object) -> None:
    *tables, last = key.split(".")
    stages = settings.get("stages")
    if len(tables) > 1 and tables[0] == "stages" and isinstance(stages, dict):  # noqa: SIM102
        if tables[1] not in stages:
            raise InputError(f"no stage {tables[1]!r}; there are: {', '.join(stages)}")
    for name in tables:
        settings = settings.setdefault(name, {})
        if not isinstance(settings, dict):
            raise InputError(f"{name!r} is a value, not a table")
    if value is False and isinstance(settings.get(last), dict):
        del settings[last]
        return
    settings[last] = merged({}, value) if isinstance(value, Mapping) else value


def _value(text: str) -> object:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        if text.startswith("{") or (text.startswith("[") and not _is_list_of_words(text)):
            raise InputError(f"the value is not valid TOML: {error}") from None
    # Bare words: the shell took their quotes.
    return [word.strip() for word in text[1:-1].split(",")] if text.startswith("[") else text


def _is_list_of_words(text: str) -> bool:
    return text.endswith("]") and all(w.strip().isidentifier() for w in text[1:-1].split(","))
