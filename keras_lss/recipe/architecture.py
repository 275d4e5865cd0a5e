"""A recipe's [model] table: which parts make the model, and their sizes."""

from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, model_validator

from keras_lss.circuits.names import NAME_CAPACITY
from keras_lss.recipe.table import Fraction, Table

MAX_LEARNED_NAMES = 4_096

_ALWAYS = {"kind", "layout", "hidden_dim", "name_capacity"}
_LATENT = {"state", "carry", "sharpness"}
_TRANSFORMER = {"num_layers", "num_heads", "mlp_dim", "dropout"}
_USED_BY = {
    "the node layout": {*_LATENT, "num_heads", "key_dim", "value_dim", "num_mlps", "mlp_dim"},
    "the token layout": {*_LATENT, *_TRANSFORMER, "window"},
    "a block of your own": {*_LATENT, "block", "block_options"},
    "fixed_depth": {*_TRANSFORMER, "num_repeats", "rotary"},
    "cot": _TRANSFORMER,
}


class Architecture(Table):
    kind: Literal["latent", "fixed_depth", "cot"] = "latent"
    state: Literal["discrete", "continuous"] = "discrete"
    carry: Literal["hidden", "softmax"] = "hidden"
    layout: Literal["nodes", "tokens"] = "nodes"
    hidden_dim: Annotated[int, Field(gt=0, le=4_096)] = 96
    name_capacity: Annotated[int, Field(gt=0, le=NAME_CAPACITY)] = NAME_CAPACITY
    num_heads: Annotated[int, Field(gt=0, le=64)] = 4
    key_dim: Annotated[int, Field(gt=0, le=512)] = 32
    value_dim: Annotated[int, Field(gt=0, le=512)] = 24
    num_mlps: Annotated[int, Field(gt=0, le=64)] = 4
    mlp_dim: Annotated[int, Field(gt=0, le=16_384)] = 192
    sharpness: Annotated[float, Field(gt=0)] = 4.0
    num_layers: Annotated[int, Field(gt=0, le=64)] = 4
    num_repeats: Annotated[int, Field(gt=0, le=64)] = 1
    window: Annotated[int, Field(gt=0, le=4_096)] = 64
    rotary: bool = False
    dropout: Fraction = 0.0
    block: Annotated[str, Field(pattern=r"^\w+(\.\w+)+$")] | None = None
    block_options: dict[str, JsonValue] | None = None

    @property
    def causal(self) -> bool:
        return self.layout == "tokens"

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.kind != "latent":
            part: str = self.kind
        elif self.layout == "tokens":
            part = "the token layout"
        else:
            part = "a block of your own" if self.block else "the node layout"
        # Otherwise a comparison over such a key would train one model several times.
        for key, field in Architecture.model_fields.items():
            if key not in _ALWAYS | _USED_BY[part] and getattr(self, key) != field.default:
                raise ValueError(f"{key} has no effect with {part}")

        if self.state == "discrete" and self.carry != "hidden":
            raise ValueError("carry has no effect with a discrete state")
        if self.kind == "cot" and self.layout != "tokens":
            raise ValueError('cot needs layout = "tokens"')
        if self.layout == "tokens" and self.name_capacity > MAX_LEARNED_NAMES:
            raise ValueError(
                "the token layout learns an embedding for each name; "
                f"set name_capacity to at most {MAX_LEARNED_NAMES:,}"
            )
        multiple = self.num_heads * (2 if self.rotary else 1)
        if "num_layers" in _USED_BY[part] and self.hidden_dim % multiple:
            raise ValueError(f"hidden_dim must be a multiple of {multiple} for these heads")
        return self
