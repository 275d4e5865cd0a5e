"""Change a recipe's settings before they are checked: by `--set`, or by `extends`."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from keras_lss.compat import respelled
from keras_lss.errors import InputError, located

# `section.key=value` strings, or pairs or a mapping of `section.key` and a value.
Overrides = Sequence[str | tuple[str, Any]] | Mapping[str, Any]


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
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


def as_pairs(overrides: Overrides) -> Iterator[tuple[str, Any]]:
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


def put(settings: dict[str, Any], key: str, value: Any) -> None:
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
    change = {last: merged({}, value) if isinstance(value, Mapping) else value}
    settings.update(respelled(change) if tables == ["model"] else change)


def _value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        if text.startswith("{") or (text.startswith("[") and not _is_list_of_words(text)):
            raise InputError(f"the value is not valid TOML: {error}") from None
    # Bare words: the shell took their quotes.
    return [word.strip() for word in text[1:-1].split(",")] if text.startswith("[") else text


def _is_list_of_words(text: str) -> bool:
    return text.endswith("]") and all(w.strip().isidentifier() for w in text[1:-1].split(","))
