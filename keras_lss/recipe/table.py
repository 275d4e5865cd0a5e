"""What the tables of a recipe share: strict checking, and the types of their values."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue

from keras_lss.runtime.limits import MAX_NODES

IMPORT_PATH = r"\w+(\.\w+)+"

Positive = Annotated[int, Field(gt=0)]
Count = Annotated[int, Field(ge=0)]
Size = Annotated[int, Field(gt=0, le=MAX_NODES)]
Share = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Weight = Annotated[float, Field(ge=0)]
Options = dict[str, JsonValue] | None


class Table(BaseModel):
    """Stored recipes and models rely on a table's defaults, so a default never changes."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


# A part is named by a built-in word, or by the import path of a user's class.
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
