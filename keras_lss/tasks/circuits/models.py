"""The [model] table of a recipe for circuits: a typed table for each kind of network."""

from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from keras_lss.errors import InputError
from keras_lss.recipe.models import (
    Heads,
    HeadWidth,
    LatentModel,
    Layers,
    MlpWidth,
    ModelTable,
    Workload,
)
from keras_lss.recipe.table import Fraction, Options, Weight
from keras_lss.runtime.limits import DEFAULT_MAX_NODES, MAX_NODES
from keras_lss.tasks.circuits.circuit import Circuit
from keras_lss.tasks.circuits.inputs import INPUT_FIELDS
from keras_lss.tasks.circuits.printer import as_written

MAX_LEARNED_NAMES = 4_096

_SLOW_NODES = 4_096
_CPU_POSITIONS = 512  # A batch that stays in the processor's cache.

Sharpness = Annotated[float, Field(gt=0)]

# Past its depth, a circuit needs one iteration for the leaves and one to show a fixed point.
ITERATIONS_PAST_DEPTH = 2


class CircuitModel(ModelTable):
    causal: ClassVar[bool] = False  # It reads tokens in order, and learns an embedding a name.
    whole_attention: ClassVar[bool] = False  # Solving holds every pair of positions at once.
    can_lack_recall: ClassVar[bool] = False
    needs = INPUT_FIELDS

    name_capacity: Annotated[int, Field(gt=0, le=MAX_NODES)] = DEFAULT_MAX_NODES

    @property
    def positions_a_node(self) -> int:
        return 8 if self.causal else 1

    def solving_bytes(self, nodes: int) -> int:
        """With a layer's attention weights."""
        positions = nodes * self.positions_a_node
        queries = positions if self.whole_attention else min(positions, 128)
        weights = 12 * positions * queries * getattr(self, "num_heads", 3)
        return weights + super().solving_bytes(positions)

    @property
    def most_positions(self) -> int:
        return self.name_capacity

    def check_positions(self, count: int) -> None:
        if count > self.name_capacity:
            raise InputError(
                f"a circuit of {count:,} nodes is over the model's {self.name_capacity:,} names"
            )
        super().check_positions(count)

    @property
    def drawn_beside(self) -> str:
        other = "continuous" if getattr(self, "state", None) == "discrete" else "ds_ec"
        return f"tokens/{other}" if isinstance(self, FactorModel) else other

    def why_slow(self, positions: int) -> str | None:
        if positions <= _SLOW_NODES or self.is_finite:
            return None
        return (
            f"each iteration of this model takes time in the square of the {positions:,} "
            "nodes, and a deep circuit may take hours; --model provable is far faster"
        )

    def as_read(self, example: Circuit) -> Circuit:
        if not self.causal:
            return example
        circuit = as_written(example)
        for node, slot in np.argwhere(circuit.operands > np.arange(len(circuit))[:, None]):
            raise InputError(
                f"{circuit.names[circuit.operands[node, slot]]} is used before it is defined, "
                "and this model is causal; put each equation after those of its operands"
            )
        return circuit

    def rows_on_cpu(self, positions: int, count: int) -> int:
        """By the size alone, so that a circuit's neighbours cannot change even a rounding."""
        return max(1, _CPU_POSITIONS // (positions * self.positions_a_node))

    @model_validator(mode="after")
    def _recall_matters(self) -> Self:
        if not (getattr(self, "recall", True) or self.can_lack_recall):
            raise ValueError(f"recall = false has no effect with {self.title}")
        return self

    @model_validator(mode="after")
    def _names_fit(self) -> Self:
        if self.causal and self.name_capacity > MAX_LEARNED_NAMES:
            raise ValueError(
                "the token layout learns an embedding for each name; "
                f"set name_capacity to at most {MAX_LEARNED_NAMES:,}"
            )
        return self


class _NameAttentionSizes(CircuitModel):
    num_heads: Heads = 4
    key_dim: HeadWidth = 32
    value_dim: HeadWidth = 24
    num_mlps: Layers = 4
    mlp_dim: MlpWidth = 192

    @property
    def workload(self) -> Workload:
        attended = self.num_heads * (self.key_dim + self.value_dim)
        weights = self.hidden_dim * (2 * attended + 3 * self.num_mlps * self.mlp_dim)
        kept = 2 * attended + self.num_mlps * (2 * self.hidden_dim + 4 * self.mlp_dim)
        return Workload(weights, kept, self.num_heads, attended)


class _TransformerSizes(CircuitModel):
    whole_attention = True

    num_layers: Layers = 4
    num_heads: Heads = 4
    mlp_dim: MlpWidth = 192
    dropout: Fraction = 0.0
    embedding_dropout: Fraction = 0.0

    @property
    def workload(self) -> Workload:
        layers, width = self.num_layers, self.hidden_dim
        weights, kept = width * (4 * width + 2 * self.mlp_dim), 8 * width + 2 * self.mlp_dim
        return Workload(
            layers * weights, layers * kept, layers * self.num_heads, layers * 2 * width
        )

    @model_validator(mode="after")
    def _heads_divide_the_width(self) -> Self:
        turned = getattr(self, "rotary", False) or getattr(self, "mixing", 0)
        if self.hidden_dim % (multiple := self.num_heads * (2 if turned else 1)):
            raise ValueError(f"hidden_dim must be a multiple of {multiple} for these heads")
        return self


class NodeModel(_NameAttentionSizes, LatentModel):
    title = "the node layout"
    block_class = "keras_lss.blocks.nodes.NodeBlock"
    can_lack_recall = True

    sharpness: Sharpness = 4.0


class TokenModel(_TransformerSizes, LatentModel):
    title = "the token layout"
    block_class = "keras_lss.blocks.deberta.TokenBlock"
    causal = True

    layout: Literal["tokens"] = "tokens"
    sharpness: Sharpness = 4.0
    window: Annotated[int, Field(gt=0, le=4_096)] = 64
    attention_dropout: Fraction = 0.0


class FactorModel(CircuitModel, LatentModel):
    """The paper's model, at a size that trains on one core."""

    title = "the four-factor token model"
    block_class = "keras_lss.blocks.tokens.FactorBlock"
    causal = whole_attention = can_lack_recall = state_holds_input = True

    block: Literal["factors"] = "factors"
    name_capacity: Annotated[int, Field(gt=0, le=MAX_LEARNED_NAMES)] = 256
    hidden_dim: Annotated[int, Field(ge=12, le=4_096)] = 128
    near_heads: Heads = 6
    window: Annotated[int, Field(gt=0, le=64)] = 8
    num_heads: Heads = 4
    value_dim: HeadWidth = 24  # Of keys too.
    num_mlps: Layers = 2
    mlp_dim: MlpWidth = 128
    score_noise: Weight = 0.0
    key_context: Annotated[int, Field(ge=0, le=64)] = 0
    keys_read_values: bool = True
    length_scaling: bool = False
    mark_definitions: bool = True  # Two hints, which the shipped recipes turn off.
    start_on_operands: bool = True

    @property
    def workload(self) -> Workload:
        far = 2 * self.num_heads * self.value_dim
        heads = far + (self.near_heads + 3) * self.value_dim
        mlps = 3 * (self.num_mlps * self.mlp_dim + self.mlp_dim // 2)
        columns = heads + mlps + self.hidden_dim + self.name_capacity
        return Workload(self.hidden_dim * columns, 2 * columns, self.num_heads, far)

    @model_validator(mode="after")
    def _each_head_has_a_near_one(self) -> Self:
        if self.num_heads > self.near_heads:
            raise ValueError("num_heads exceeds near_heads, whose findings they start from")
        return self


class DebertaModel(_TransformerSizes, LatentModel):
    """The paper's model, with the authors' layers."""

    title = "the four-factor token model with DeBERTa's attention"
    block_class = "keras_lss.blocks.deberta.DebertaBlock"
    causal = can_lack_recall = state_holds_input = True

    block: Literal["deberta"] = "deberta"
    name_capacity: Annotated[int, Field(gt=0, le=MAX_LEARNED_NAMES)] = 256
    hidden_dim: Annotated[int, Field(ge=12, le=4_096)] = 96
    window: Annotated[int, Field(gt=0, le=4_096)] = 64
    attention_dropout: Fraction = 0.0
    mark_definitions: bool = True


class LookupModel(CircuitModel, LatentModel):
    title = "the lookup block"
    block_class = "keras_lss.blocks.lookup.LookupBlock"

    block: Literal["lookup"] = "lookup"
    value_dim: HeadWidth = 24
    num_mlps: Layers = 4
    mlp_dim: MlpWidth = 192

    @property
    def is_finite(self) -> bool:
        return self.seeks_a_fixed_point

    def solving_bytes(self, nodes: int) -> int:
        """A finite model keeps a few integers for each node, besides its name."""
        return 1_000 * nodes if self.is_finite else super().solving_bytes(nodes)

    @property
    def workload(self) -> Workload:
        weights = self.hidden_dim * (4 * self.value_dim + 3 * self.num_mlps * self.mlp_dim)
        kept = self.num_mlps * (2 * self.hidden_dim + 4 * self.mlp_dim)
        return Workload(weights, kept, heads=3, attended=3 * (32 + self.value_dim))


class UserBlockModel(CircuitModel, LatentModel):
    title = "a block of your own"
    block_class = "keras_lss.blocks.user.UserLayerBlock"  # Unless it is a `Block` itself.

    block: str
    block_options: Options = None
    sharpness: Sharpness = 4.0


class EndToEndModel(_NameAttentionSizes):
    title = "end_to_end"
    solver_class = "keras_lss.baselines.end_to_end.EndToEndSolver"
    trainer_class = "keras_lss.baselines.trainers.FinalOutputTrainer"

    kind: Literal["end_to_end"] = "end_to_end"
    num_layers: Layers = 4
    num_repeats: Layers = 1

    @property
    def workload(self) -> Workload:
        return _repeated(Workload(*(self.num_layers * n for n in super().workload[:4])), self)


class FixedDepthModel(_TransformerSizes):
    title = "fixed_depth"
    solver_class = "keras_lss.baselines.fixed_depth.FixedDepthSolver"
    trainer_class = EndToEndModel.trainer_class
    needs_keras_nlp = True

    kind: Literal["fixed_depth"] = "fixed_depth"
    num_repeats: Layers = 1
    rotary: bool = False
    attention_dropout: Fraction = 0.0

    @property
    def workload(self) -> Workload:
        return _repeated(super().workload, self)

    @model_validator(mode="after")
    def _attention_dropout_matters(self) -> Self:
        if self.attention_dropout and not (self.rotary or getattr(self, "relative", False)):
            raise ValueError("attention_dropout needs rotary or relative positions")
        return self


class FixedDepthTokenModel(FixedDepthModel):
    causal = True

    layout: Literal["tokens"] = "tokens"
    relative: bool = False
    window: Annotated[int, Field(gt=0, le=4_096)] = 64

    @model_validator(mode="after")
    def _one_kind_of_position(self) -> Self:
        if self.rotary and self.relative:
            raise ValueError("rotary and relative exclude each other")
        if self.window != 64 and not self.relative:
            raise ValueError("window has no effect without relative positions")
        return self


class ChainOfThoughtModel(_TransformerSizes):
    title = "cot"
    solver_class = "keras_lss.baselines.chain_of_thought.ChainOfThoughtSolver"
    trainer_class = "keras_lss.baselines.trainers.NextTokenTrainer"
    needs_keras_nlp = True
    causal = True

    kind: Literal["cot"] = "cot"
    layout: Literal["tokens"]
    working: Literal["restated", "authors", "values"] = "restated"
    mixing: Annotated[int, Field(ge=0, le=32)] = 0

    @property
    def positions_a_node(self) -> int:
        return 8 + (14 if self.working == "values" else 10)


def _repeated(once: Workload, model: EndToEndModel | FixedDepthModel) -> Workload:
    times = model.num_repeats
    return once._replace(
        activations=times * once.activations, heads=times * once.heads, passes=times
    )
