"""What the tables of a recipe share: types of values, named parts, and a line on what is wrong."""

import difflib
import pkgutil
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, ValidationError

from keras_lss.errors import InputError, summary
from keras_lss.runtime.machine import MAX_NODES

Keys = dict[str, Any]  # A table as TOML or JSON gives it, before it is checked.
Positive = Annotated[int, Field(gt=0)]
Count = Annotated[int, Field(ge=0)]
Size = Annotated[int, Field(gt=0, le=MAX_NODES)]
Share = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Weight = Annotated[float, Field(ge=0)]
Options = dict[str, JsonValue] | None
Part = TypeVar("Part")
T = TypeVar("T", bound="Table")


class Table(BaseModel):
    """One table of a recipe. If a default changes, `migrate` must supply the old one."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


def is_import_path(name: str | None) -> bool:
    return bool(name and re.fullmatch(r"\w+(\.\w+)+", name))


def named_part(*built_in: str) -> AfterValidator:
    """For `Annotated[str, …]`: a built-in word, or the import path of a user's class."""

    def check(name: str) -> str:
        if name not in built_in and not is_import_path(name):
            words = ", ".join(map(repr, built_in))
            raise ValueError(f"expected {words} or an import path (module.Class), not {name!r}")
        return name

    return AfterValidator(check)


def imported(path: str) -> object:
    try:
        return pkgutil.resolve_name(path)
    except Exception as error:  # It is the user's code, and may raise anything.
        raise InputError(
            f"cannot be imported ({summary(error)}); is it installed, or on PYTHONPATH?"
        ) from None


def construct(
    path: object, options: Mapping[str, object] | None, base: type[Part], **given: object
) -> Part:
    """An instance of a class, or of the one at an import path. It must be a subclass of `base`."""
    found = imported(path) if isinstance(path, str) else path
    if not (isinstance(found, type) and issubclass(found, base)):
        home = "keras.layers" if base.__name__ == "Layer" else "keras_lss.parts"
        raise InputError(f"is not a subclass of {home}.{base.__name__.removeprefix('Base')}")
    try:
        return found(**given, **options or {})
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"does not take these options: {summary(error)}") from None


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
        if key in siblings:  # Of another kind of task or model.
            return f"{key} has no effect with this recipe's task and model"
        for candidates in (siblings, known):
            for close in difflib.get_close_matches(path[-1].lower(), candidates.values(), 1):
                meant = next(name for name, last in candidates.items() if last == close)
                return f"unknown key {key!r}; did you mean {meant!r}?"
        return f"unknown key {key!r}; the keys here are {', '.join(siblings.values())}"
    if problem["type"] == "value_error":
        return f"{key}: {problem['ctx']['error']}".removeprefix(": ")
    return f"{key}: {problem['msg']}, not {problem['input']!r:.60}".removeprefix(": ")


def _known_keys(table: type[Table], stage: str, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Every key under `table` or a kind of it, as its dotted path and its last part."""
    for variant in kinds_of(table) if prefix else [table]:
        for name, field in variant.model_fields.items():
            yield prefix + name, name
            for kind in _tables_in(field.annotation):
                inner = f"stages.{stage}." if name == "stages" else f"{prefix}{name}."
                yield from _known_keys(kind, stage, inner)


def kinds_of(table: type[T]) -> list[type[T]]:
    """All the subclasses of `table`, and then itself."""
    return [*(kind for variant in table.__subclasses__() for kind in kinds_of(variant)), table]


def _tables_in(annotation: object) -> Iterator[type[Table]]:
    if isinstance(annotation, type) and issubclass(annotation, Table):
        yield annotation
    for inner in get_args(annotation):
        yield from _tables_in(inner)
