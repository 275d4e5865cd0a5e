"""The [model] tables of the networks that only stored recipes and models name. No backend."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from keras_lss.recipe.models import (
    CircuitModel,
    Heads,
    HeadWidth,
    LatentModel,
    Layers,
    ModelTable,
    Sharpness,
    TransformerSizes,
    Width,
    Window,
)
from keras_lss.recipe.table import Fraction, Keys, Positive, Weight


class FactorModel(CircuitModel, LatentModel):
    causal_tokens = whole_attention = True

    name_capacity: Positive = 256
    hidden_dim: Annotated[int, Field(ge=12, le=4_096)] = 128
    near_heads: Heads = 6
    window: Annotated[int, Field(gt=0, le=64)] = 8
    num_heads: Heads = 4
    value_dim: HeadWidth = 24  # Of keys too.
    num_mlps: Layers = 2
    mlp_dim: Width = 128
    score_noise: Weight = 0.0
    key_context: Annotated[int, Field(ge=0, le=64)] = 0
    keys_read_values: bool = True
    length_scaling: bool = False
    mark_definitions: bool = False  # Two hints.
    start_on_operands: bool = False

    @model_validator(mode="after")
    def _each_head_has_a_near_one(self) -> Self:
        if self.num_heads > self.near_heads:
            raise ValueError("num_heads exceeds near_heads, whose findings they start from")
        return self


class DebertaModel(TransformerSizes, LatentModel):
    causal_tokens = True

    name_capacity: Positive = 256
    hidden_dim: Annotated[int, Field(ge=12, le=4_096)] = 96
    window: Window = 64
    attention_dropout: Fraction = 0.0
    mark_definitions: bool = False


class ValueTokenModel(TransformerSizes, LatentModel):
    causal_tokens = needs_recall = True

    sharpness: Sharpness = 4.0
    window: Window = 64
    attention_dropout: Fraction = 0.0


class OldTransformerModel(LatentModel):
    divisor, whole_attention = "num_heads", True

    num_layers: Layers = 2
    num_heads: Heads = 4
    mlp_dim: Width = 128
    window: Annotated[int, Field(gt=0, le=256)] = 4


class FixedDepthModel(TransformerSizes):
    """`kind = "fixed_depth"`: keras-nlp's `TransformerEncoder`, or layers with rotary positions."""

    solver_class: ClassVar[str] = "keras_lss.migrate.fixed_depth.FixedDepthSolver"
    needs_keras_nlp = True

    kind: Literal["fixed_depth"] = "fixed_depth"
    num_repeats: Layers = 1
    rotary: bool = False
    attention_dropout: Fraction = 0.0

    @property
    def is_rotary(self) -> bool:
        return self.rotary

    @model_validator(mode="after")
    def _one_kind_of_position(self) -> Self:
        relative = getattr(self, "relative", False)
        if self.attention_dropout and not (self.rotary or relative):
            raise ValueError("attention_dropout needs rotary or relative positions")
        if self.rotary and relative:
            raise ValueError("rotary and relative exclude each other")
        if getattr(self, "window", 64) != 64 and not relative:
            raise ValueError("window has no effect without relative positions")
        return self


class FixedDepthTokenModel(FixedDepthModel):
    """The same with `layout = "tokens"`, where positions may be `relative`, as in DeBERTa."""

    causal_tokens = True

    layout: Literal["tokens"] = "tokens"
    relative: bool = False
    window: Window = 64


def old_baseline(keys: Keys) -> type[ModelTable] | None:
    if keys.get("kind") != "fixed_depth":
        return None
    if (layout := keys.get("layout", "nodes")) not in ("nodes", "tokens"):
        raise ValueError(f"layout is nodes or tokens, not {layout!r}")
    return FixedDepthModel if layout == "nodes" else FixedDepthTokenModel


OLD_TABLES: dict[str, tuple[type[ModelTable], ...]] = {
    "factors": (FactorModel,),
    "deberta": (DebertaModel,),
    "tokens": (ValueTokenModel,),
    "old_transformer": (OldTransformerModel,),
}
