"""From a TOML file and `--set` overrides to a checked `Recipe`, and back."""

import difflib
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import tomli_w
from pydantic import ValidationError

from keras_lss.errors import InputError, located, refuse_newer
from keras_lss.files import open_text
from keras_lss.recipe.settings import FORMAT, Recipe
from keras_lss.recipe.table import Table
from keras_lss.shipped import find_recipe

MAX_CHARACTERS = 1_000_000

T = TypeVar("T", bound=Table)


def load_recipe(source: str | Path, overrides: Sequence[str] = ()) -> Recipe:
    """Read a recipe, by path or shipped name. An override reads `section.key=value`."""
    path = find_recipe(source)
    with located(source):
        with open_text(path) as file:
            text = file.read(MAX_CHARACTERS + 1)
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"is longer than the limit of {MAX_CHARACTERS:,} characters")
        try:
            settings = tomllib.loads(text.replace("\xa0", " "))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"is not valid TOML: {error}") from None
        if not settings:
            raise InputError("the recipe is empty")
        refuse_newer(settings.get("format"), FORMAT)
        for override in overrides:
            with located(f"--set {override}"):
                _apply(settings, override)
        return validate(Recipe, settings)


def to_toml(recipe: Recipe) -> str:
    return tomli_w.dumps(recipe.model_dump(exclude_none=True))


def differences(old: Recipe, new: Recipe) -> list[str]:
    """The settings that differ, each as `key: old -> new`."""
    before, after = (
        {"order of stages": list(recipe.stages), **dict(_flatten(recipe.model_dump()))}
        for recipe in (old, new)
    )
    return [
        f"{key}: {before.get(key)} -> {after.get(key)}"
        for key in before | after
        if before.get(key) != after.get(key)
    ]


def validate(table: type[T], settings: object) -> T:
    """Check `settings` against `table`, and put what is wrong on one line."""
    try:
        return table.model_validate(settings)
    except ValidationError as error:
        # A misspelt key also shows as a missing one; the misspelling is the cause.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InputError("; ".join(_describe(table, problem) for problem in problems[:3])) from None


def _apply(settings: dict[str, Any], override: str) -> None:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not (key and equals):
        raise InputError("expected section.key=value")
    *tables, last = key.split(".")
    stages = settings.get("stages")
    if (
        len(tables) > 1
        and tables[0] == "stages"
        and isinstance(stages, dict)
        and tables[1] not in stages
    ):
        raise InputError(f"no stage {tables[1]!r}; there are: {', '.join(stages)}")
    for name in tables:
        settings = settings.setdefault(name, {})
        if not isinstance(settings, dict):
            raise InputError(f"{name!r} is a value, not a table")
    try:
        settings[last] = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        settings[last] = text  # A bare word: the shell took its quotes.
    if last == "states" and settings[last] is True:
        settings[last] = "true"  # The one bare word that TOML reads as something else.


def _describe(table: type[Table], problem: Mapping[str, Any]) -> str:
    path = [str(part) for part in problem["loc"]]
    key = ".".join(path)
    if problem["type"] == "missing":
        return f"{key} is missing"
    if problem["type"] == "extra_forbidden":
        known = dict(_known_keys(table, path[1] if path[0] == "stages" else "NAME"))
        siblings = {
            name: last for name, last in known.items() if name == ".".join([*path[:-1], last])
        }
        for candidates in (siblings, known):
            for close in difflib.get_close_matches(path[-1], candidates.values(), 1):
                meant = next(name for name, last in candidates.items() if last == close)
                return f"unknown key {key!r}; did you mean {meant!r}?"
        return f"unknown key {key!r}; the keys here are {', '.join(siblings.values())}"
    if problem["type"] == "value_error":
        return f"{key}: {problem['ctx']['error']}".removeprefix(": ")
    return f"{key}: {problem['msg']}, not {problem['input']!r:.60}".removeprefix(": ")


def _known_keys(table: type[Table], stage: str, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Every key under `table`, as its dotted path and its last part."""
    for name, field in table.model_fields.items():
        yield prefix + name, name
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Table):
                inner = f"stages.{stage}." if name == "stages" else f"{prefix}{name}."
                yield from _known_keys(kind, stage, inner)


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
