"""Check settings against a table, and say on one line what is wrong."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar, get_args

from pydantic import ValidationError

from keras_lss.errors import InputError
from keras_lss.recipe.models import DEFAULTS, ModelTable
from keras_lss.recipe.table import Table

T = TypeVar("T", bound=Table)


def validate(table: type[T], settings: object) -> T:
    """Check `settings` against `table`, and put what is wrong on one line."""
    try:
        return table.model_validate(settings)
    except ValidationError as error:
        # A misspelt key also shows as a missing one; the misspelling is the cause.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InputError("; ".join(_describe(table, problem) for problem in problems[:3])) from None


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
    if table is ModelTable:
        yield from ((prefix + name, name) for name in DEFAULTS)
        return
    for name, field in table.model_fields.items():
        yield prefix + name, name
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Table):
                inner = f"stages.{stage}." if name == "stages" else f"{prefix}{name}."
                yield from _known_keys(kind, stage, inner)
