"""A part is named by a built-in word, or by the import path of a user's class."""

import re
from typing import Any

from pydantic import AfterValidator

from keras_lss.recipe.table import IMPORT_PATH


def is_import_path(name: str | None) -> bool:
    return bool(name and re.fullmatch(IMPORT_PATH, name))


def named_part(*built_in: str) -> Any:
    """A check, for `Annotated[str, …]`."""

    def check(name: str) -> str:
        if name not in built_in and not is_import_path(name):
            words = ", ".join(map(repr, built_in))
            raise ValueError(f"expected {words} or an import path (module.Class), not {name!r}")
        return name

    return AfterValidator(check)
