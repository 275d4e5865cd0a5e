"""Import and construct the parts that a recipe names."""

import pkgutil
from collections.abc import Mapping
from typing import TypeVar

from keras_lss.errors import InputError, summary

Part = TypeVar("Part")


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
