"""The [model] tables of the blocks that only stored recipes and models name. No backend."""

from typing import Annotated, Self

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
from keras_lss.recipe.table import Fraction, Positive, Weight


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


OLD_TABLES: dict[str, tuple[type[ModelTable], ...]] = {
    "factors": (FactorModel,),
    "deberta": (DebertaModel,),
    "tokens": (ValueTokenModel,),
    "old_transformer": (OldTransformerModel,),
}
