"""The [model] table of each block that reads a sequence or a grid."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from keras_lss.recipe.models import Heads, LatentModel, Layers, MlpWidth, Workload
from keras_lss.recipe.table import Options, Positive


class LocalModel(LatentModel):
    title = "the local block"
    block_class = "keras_lss.blocks.local.LocalBlock"

    block: Literal["local"] = "local"
    num_layers: Layers = 2  # Also how many positions news can travel in an iteration.
    message_dim: MlpWidth = 16
    mlp_dim: MlpWidth = 64

    @property
    def workload(self) -> Workload:
        heard = self.hidden_dim + 4 * self.message_dim
        weights = self.hidden_dim * (self.message_dim + self.mlp_dim) + 2 * heard * self.mlp_dim
        kept = 2 * self.hidden_dim + heard + 4 * self.mlp_dim
        return Workload(self.num_layers * weights, self.num_layers * kept)

    @property
    def is_finite(self) -> bool:
        """With more layers, neighbourhoods are so large that the plain loop costs less."""
        return self.seeks_a_fixed_point and self.num_layers < 3

    def solving_bytes(self, nodes: int) -> int:
        return 50 * nodes if self.is_finite else super().solving_bytes(nodes)


class TapeModel(LatentModel):
    title = "the tape block"
    block_class = "keras_lss.blocks.tape.TapeBlock"

    block: Literal["tape"] = "tape"
    tracks: Heads = 8
    message_dim: MlpWidth = 8
    mlp_dim: MlpWidth = 128

    @property
    def workload(self) -> Workload:
        around = 4 * self.hidden_dim + 2 * self.message_dim + 4 * self.tracks
        return Workload(around * self.mlp_dim, around + self.mlp_dim)

    @model_validator(mode="after")
    def _tracks_divide_the_width(self) -> Self:
        if self.hidden_dim % self.tracks:
            raise ValueError(f"hidden_dim must be a multiple of the {self.tracks} tracks")
        return self


class TransformerModel(LatentModel):
    title = "the transformer block"
    block_class = "keras_lss.blocks.transformer.TransformerBlock"

    block: Literal["transformer"] = "transformer"
    num_layers: Layers = 2
    num_heads: Heads = 4
    mlp_dim: MlpWidth = 128
    window: Annotated[int, Field(gt=0, le=256)] = 4  # Greater distances all look like this one.

    @property
    def workload(self) -> Workload:
        layers, width = self.num_layers, self.hidden_dim
        weights, kept = width * (4 * width + 3 * self.mlp_dim), 8 * width + 4 * self.mlp_dim
        return Workload(
            layers * weights, layers * kept, layers * self.num_heads, layers * 2 * width
        )

    def solving_bytes(self, nodes: int) -> int:
        return 16 * nodes**2 * (self.num_heads + self.window) + super().solving_bytes(nodes)

    @model_validator(mode="after")
    def _heads_divide_the_width(self) -> Self:
        if self.hidden_dim % self.num_heads:
            raise ValueError(f"hidden_dim must be a multiple of {self.num_heads} for these heads")
        return self


class CandidateModel(LatentModel):
    title = "the candidates block"
    block_class = "keras_lss.blocks.candidates.CandidateBlock"
    ignores_padding = False

    block: Literal["candidates"] = "candidates"
    message_dim: MlpWidth = 4
    mlp_dim: MlpWidth = 48
    nudge: Annotated[float, Field(ge=0)] = 0.4  # The height of the waves on the scores.
    nudge_period: Positive = 128
    confidence: Annotated[float, Field(gt=0, lt=1)] = 0.9  # A cell that is less sure stays empty.

    @property
    def workload(self) -> Workload:
        width = self.hidden_dim // 9
        heard = width + 4 * self.message_dim
        weights = width * (self.message_dim + self.mlp_dim) + 2 * heard * self.mlp_dim
        return Workload(weights, 9 * (3 * heard + 4 * self.mlp_dim), passes=9)

    @model_validator(mode="after")
    def _suits_the_block(self) -> Self:
        if self.hidden_dim % 9:
            raise ValueError("hidden_dim must be a multiple of 9: a share for each digit")
        if not self.recall:
            raise ValueError(f"{self.title} needs recall: it reads the clues at every iteration")
        return self


class OwnBlockModel(LatentModel):
    title = "a block of your own"
    needs = ()
    ignores_padding = False
    ignores_other_keys = True  # Its recipe may extend one that has a built-in block's sizes.

    block: str
    block_options: Options = None
