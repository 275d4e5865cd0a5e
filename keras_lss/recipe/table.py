"""What the tables of a recipe share: strict checking, and the types of their values."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from keras_lss.limits import MAX_NODES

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
