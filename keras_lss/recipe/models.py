"""The [model] table of each kind of network.

A block's own keys are the arguments of its layer's constructor. They are declared here as well, so
that a bad recipe is refused before a backend starts.
"""

from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, JsonValue, model_validator

from keras_lss.errors import InputError
from keras_lss.recipe.table import (
    Fraction,
    Options,
    Positive,
    Table,
    Weight,
    is_import_path,
    named_part,
)
from keras_lss.runtime.machine import (
    DEFAULT_MAX_NODES,
    MAX_CELLS,
    MAX_NODES,
    refuse_over_memory,
    visible_gpus,
)
from keras_lss.tasks.circuits.circuit import Circuit, as_written
from keras_lss.tasks.circuits.inputs import INPUT_FIELDS
from keras_lss.tasks.circuits.tokens import EQUATION_TOKENS

MAX_LEARNED_NAMES = 4_096
_CPU_NUMBERS = 2**18  # In the state of a batch that stays in the processor's cache,
_CPU_NODES = 512  # and the same for circuits.
_SLOW_NODES = 4_096

Heads = Annotated[int, Field(gt=0, le=64)]
HeadWidth = Annotated[int, Field(gt=0, le=512)]
Layers = Annotated[int, Field(gt=0, le=64)]
Width = Annotated[int, Field(gt=0, le=16_384)]
Window = Annotated[int, Field(gt=0, le=4_096)]
Sharpness = Annotated[float, Field(gt=0)]
Anchor = Annotated[str, named_part("argmax", "sampled", "softmax", "hidden", "symbols")]
Rule = Annotated[str, named_part("settled", "fixed_point", "none_empty", "count")]


class ModelTable(Table):
    """What every [model] table has."""

    needs: ClassVar[tuple[str, ...]] = ("x",)  # The input fields that it reads.
    ignores_padding: ClassVar[bool] = True  # So solving may pad, and compile fewer shapes.
    causal_tokens: ClassVar[bool] = False  # It reads a circuit's tokens in order, and learns names.
    whole_attention: ClassVar[bool] = False  # Solving holds every pair of positions at once.
    divisor: ClassVar[str] = ""  # The key that must divide the width.
    needs_keras_nlp: ClassVar[bool] = False

    kind: str = "latent"
    """`"latent"`, or a baseline: `"end_to_end"` or `"cot"`."""
    hidden_dim: Annotated[int, Field(gt=0, le=4_096)] = 96
    """The width of the state."""

    @property
    def title(self) -> str:
        return f"the {block} block" if (block := getattr(self, "block", None)) else self.kind

    @property
    def summary(self) -> str:
        return self.title

    @property
    def imports(self) -> list[str]:
        """The user's classes that building this model imports."""
        named = (getattr(self, key, None) for key in ("block", "anchor", "stopping"))
        return [name for name in named if name and is_import_path(name)]

    def config(self) -> dict[str, JsonValue]:
        """As a model stores it."""
        return self.model_dump(mode="json", exclude_none=True)

    @property
    def supports_incremental_solve(self) -> bool:
        """Whether an iteration is a function of a few symbols a node, run to a fixed point."""
        return False

    @property
    def is_rotary(self) -> bool:
        """Then each head must have an even width."""
        return getattr(self, "positions", None) == "rotary" or bool(getattr(self, "mixing", 0))

    @property
    def positions_a_node(self) -> int:
        return EQUATION_TOKENS if self.causal_tokens else 1

    @property
    def most_positions(self) -> int:
        return getattr(self, "name_capacity", MAX_CELLS)

    @property
    def attention_heads(self) -> int:
        return getattr(self, "num_heads", 0)

    def solving_bytes(self, nodes: int) -> int:
        """Roughly, for one example. The incremental solver keeps little besides the values."""
        if self.supports_incremental_solve:
            return 50 * nodes
        positions = nodes * self.positions_a_node
        queries = positions if self.whole_attention else min(positions, 128)
        width = self.hidden_dim + getattr(self, "mlp_dim", 0) + queries * self.attention_heads
        return 12 * positions * width

    def training_bytes(self, nodes: int) -> tuple[int, int]:
        """Low estimates for the weights, and for what one iteration of one example keeps."""
        layers = getattr(self, "num_layers", 1) * getattr(self, "num_mlps", 1)
        positions, neurons = nodes * self.positions_a_node, getattr(self, "mlp_dim", 0)
        kept = layers * 2 * (self.hidden_dim + neurons) + self.attention_heads * positions
        return 8 * layers * self.hidden_dim * neurons, 4 * positions * kept

    def check_positions(self, count: int) -> None:
        """Refuse an example that the model, or this machine, cannot take."""
        if count > (most := self.most_positions) and self.needs == INPUT_FIELDS:
            raise InputError(f"a circuit of {count:,} nodes is over the model's {most:,} names")
        if count > most:
            raise InputError(f"{count:,} cells are over the limit of {most:,}")
        if (needed := self.solving_bytes(count)) > 2**28 and not visible_gpus():
            refuse_over_memory(needed, f"an example of {count:,} positions", "use a smaller one")

    def why_slow(self, positions: int) -> str | None:
        """A warning, if an example of this size may take hours."""
        is_square = self.needs == INPUT_FIELDS and not self.supports_incremental_solve
        if not is_square or positions <= _SLOW_NODES:
            return None
        return (
            f"each iteration of this model takes time in the square of the {positions:,} "
            "nodes, and a deep circuit may take hours; --model provable is far faster"
        )

    def as_read(self, example: Circuit) -> Circuit:
        """The example, in the order in which this model reads it."""
        if not self.causal_tokens:
            return example
        circuit = as_written(example)
        for node, slot in np.argwhere(circuit.operands > np.arange(len(circuit))[:, None]):
            raise InputError(
                f"{circuit.names[circuit.operands[node, slot]]} is used before it is defined, "
                "and this model is causal; put each equation after those of its operands"
            )
        return circuit

    def rows_on_cpu(self, positions: int, count: int) -> int:
        """How many of `count` examples to run together: a power of two, for few compilations."""
        if self.needs == INPUT_FIELDS:  # By size alone, so that neighbours change no rounding.
            return max(1, _CPU_NODES // (positions * self.positions_a_node))
        width = self.hidden_dim + self.attention_heads * positions // 2
        fit = max(1, _CPU_NUMBERS // (positions * width))
        return 1 << min(fit.bit_length() - 1, (count - 1).bit_length())

    @model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        if self.hidden_dim % (multiple := getattr(self, self.divisor, 1) * (1 + self.is_rotary)):
            raise ValueError(f"hidden_dim must be a multiple of {multiple}, for {self.divisor}")
        if self.causal_tokens and self.most_positions > MAX_LEARNED_NAMES:
            raise ValueError(
                "a model of tokens learns an embedding for each name; "
                f"set name_capacity to at most {MAX_LEARNED_NAMES:,}"
            )
        return self


class LatentModel(ModelTable):
    """The keys of every `LatentSolver`."""

    solver_class: ClassVar[str] = "keras_lss.model.LatentSolver"  # Imported on demand.
    needs_recall: ClassVar[bool] = False

    kind: Literal["latent"] = "latent"
    block: str
    """A block below, or the import path of any Keras layer. The default suits the task."""
    anchor: Anchor = "argmax"
    """`"argmax"`, `"sampled"`, `"softmax"`, `"hidden"`, `"symbols"`, or your own's import path."""
    anchor_options: Options = None
    """The arguments of the anchor's constructor."""
    stopping: Rule | None = None
    """`"fixed_point"`, `"none_empty"`, `"settled"`, `"count"` or your own. The default suits
    the anchor."""
    stopping_options: Options = None
    """The rule's arguments, such as `{ iterations = 4 }` for `"count"`."""
    recall: bool = True
    """If false, the input is embedded once, and only the state carries it."""

    @property
    def block_keys(self) -> dict[str, JsonValue]:
        """The arguments of the block's constructor."""
        of_other_parts = "name_capacity", "confidence", "tied"
        return self.model_dump(exclude={*LatentModel.model_fields, *of_other_parts})

    @property
    def stopping_name(self) -> str:
        usual = {"softmax": "none_empty", "hidden": "none_empty", "symbols": "settled"}
        return self.stopping or usual.get(self.anchor, "fixed_point")

    @property
    def makes_up_symbols(self) -> bool:
        return self.anchor == "symbols" and bool((self.anchor_options or {}).get("rounding", True))

    @property
    def supports_incremental_solve(self) -> bool:
        """With more local layers, neighbourhoods are so large that the plain loop costs less."""
        is_near = isinstance(self, LocalModel) and self.num_layers < 3
        small = is_near or self.block in ("lookup", "graph")
        return small and (self.anchor, self.stopping_name) == ("argmax", "fixed_point")

    @property
    def summary(self) -> str:
        return f"{self.title}, the {self.anchor} anchor and the {self.stopping_name} rule"

    @model_validator(mode="after")
    def _the_input_is_kept(self) -> Self:
        if not self.recall and self.needs_recall:
            raise ValueError(f"{self.title} needs recall: it reads the input at every iteration")
        holds_answers = self.anchor in ("argmax", "sampled", "softmax")
        if holds_answers and not (self.recall or self.causal_tokens):
            raise ValueError(
                f'recall = false needs anchor = "hidden" with {self.title}: '
                f"the {self.anchor} anchor would lose the input after one iteration"
            )
        return self


class LocalModel(LatentModel):
    """`block = "local"`: each position of a sequence or a grid reads those beside it."""

    num_layers: Layers = 2
    message_dim: Width = 16
    mlp_dim: Width = 64


class TapeModel(LatentModel):
    """`block = "tape"`: each cell of a sequence reads its neighbours, and moves symbols."""

    divisor, needs_recall = "tracks", True

    anchor: Anchor = "symbols"
    tracks: Heads = 8
    message_dim: Width = 8
    mlp_dim: Width = 128


class TransformerModel(LatentModel):
    """`block = "transformer"`: `layers.TransformerBlock`, on sequences and small grids."""

    divisor, whole_attention = "num_heads", True

    num_layers: Layers = 2
    num_heads: Heads = 4
    mlp_dim: Width = 128
    causal: bool = False
    positions: Literal["bias", "deberta", "rotary", "none"] = "bias"
    window: Window = 5
    convolution: Annotated[int, Field(ge=0, le=64)] = 3
    scaled_attention: bool = True
    classic: bool = False
    dropout: Fraction = 0.0
    attention_dropout: Fraction = 0.0
    embedding_dropout: Fraction = 0.0


class TokenModel(TransformerModel):
    """The same block on a circuit's tokens, with a state of four factors: the paper's model."""

    needs, causal_tokens = INPUT_FIELDS, True

    causal: bool = True
    name_capacity: Positive = 256
    """How many names it learns, which is also the most nodes in a circuit."""
    tied: bool = False
    """Whether each factor's readout is its table of embeddings."""


class CandidateModel(LatentModel):
    """`block = "candidates"`, for Sudoku."""

    ignores_padding, needs_recall, divisor = False, True, "digits"
    digits: ClassVar[int] = 9

    message_dim: Width = 4
    mlp_dim: Width = 48
    nudge: Weight = 0.4
    """The height of the waves that are added to the scores when solving."""
    nudge_period: Positive = 128
    confidence: Annotated[float, Field(gt=0, lt=1)] = 0.9
    """A cell that is less sure than this stays empty."""


class GraphModel(LatentModel):
    """`block = "graph"`: messages along edges."""

    needs = ("symbol", "owner", "twin")

    num_layers: Layers = 1
    message_dim: Width = 16
    count_dim: Annotated[int, Field(ge=0, le=256)] = 0
    mlp_dim: Width = 32


class CircuitModel(ModelTable):
    needs = INPUT_FIELDS

    name_capacity: Annotated[int, Field(gt=0, le=MAX_NODES)] = DEFAULT_MAX_NODES
    """The most nodes in a circuit."""


class _NameAttentionSizes(CircuitModel):
    num_heads: Heads = 4
    key_dim: HeadWidth = 32
    value_dim: HeadWidth = 24
    num_mlps: Layers = 4
    mlp_dim: Width = 192


class NodeModel(_NameAttentionSizes, LatentModel):
    """`block = "nodes"`: `layers.RecurrentBlock`, with a position for each node of a circuit."""

    sharpness: Sharpness = 4.0
    """A factor on attention logits when solving."""


class LookupModel(CircuitModel, LatentModel):
    """`block = "lookup"`: the provable block for circuits."""

    needs_recall = True

    value_dim: HeadWidth = 24
    num_mlps: Layers = 4
    mlp_dim: Width = 192


class OwnBlockModel(LatentModel):
    """A block that is named by its import path. The keys of built-in blocks are ignored."""

    needs, ignores_padding = (), False

    block_options: Options = None
    """The arguments of its constructor."""


class OwnCircuitBlockModel(CircuitModel, LatentModel):
    block_options: Options = None
    sharpness: Sharpness = 4.0


class HandBuiltModel(LatentModel):
    """Of a model whose parts were passed as objects."""

    needs: ClassVar[tuple[str, ...]] = ()
    ignores_padding = False

    block: str = "hand-built"


class HandBuiltNodeModel(CircuitModel, HandBuiltModel):
    """The same for circuits, whose embedding limits their size."""

    needs = INPUT_FIELDS


class HandBuiltTokenModel(HandBuiltNodeModel):
    causal_tokens = whole_attention = True


class EndToEndModel(_NameAttentionSizes):
    """`kind = "end_to_end"`: the nodes block, stacked or repeated, with a final loss alone."""

    solver_class: ClassVar[str] = "keras_lss.baselines.one_pass.EndToEndSolver"

    kind: Literal["end_to_end"] = "end_to_end"
    num_layers: Layers = 4
    num_repeats: Layers = 1


class TransformerSizes(CircuitModel):
    divisor, whole_attention = "num_heads", True

    num_layers: Layers = 4
    num_heads: Heads = 4
    mlp_dim: Width = 192
    dropout: Fraction = 0.0
    embedding_dropout: Fraction = 0.0


class ChainOfThoughtModel(TransformerSizes):
    """`kind = "cot"`: chain of thought, on keras-nlp's `TransformerDecoder`."""

    solver_class: ClassVar[str] = "keras_lss.baselines.chain_of_thought.ChainOfThoughtSolver"
    causal_tokens = needs_keras_nlp = True

    kind: Literal["cot"] = "cot"
    layout: Literal["tokens"] = "tokens"
    working: Literal["restated", "authors", "values"] = "restated"
    """What it writes. `"authors"` gives `x1 = 3` and `x5 = x1 ADD x2 = 7`, and `"restated"` writes
    a leaf as `x1 = 3 = 3`. `"values"` adds each operand's value and each running total."""
    mixing: Annotated[int, Field(ge=0, le=32)] = 0
    """How many positions each head's query, key and value mix, which teaches copying sooner."""

    @property
    def positions_a_node(self) -> int:
        return EQUATION_TOKENS + (14 if self.working == "values" else 10)


# Of the tables for a name, a task gets the one whose input fields it has.
TABLES: dict[str, tuple[type[ModelTable], ...]] = {
    "local": (LocalModel,),
    "tape": (TapeModel,),
    "transformer": (TransformerModel, TokenModel),
    "candidates": (CandidateModel,),
    "graph": (GraphModel,),
    "nodes": (NodeModel,),
    "lookup": (LookupModel,),
}
HAND_BUILT: dict[str, tuple[type[ModelTable], ...]] = {
    "hand-built": (HandBuiltModel,),
    "hand-built nodes": (HandBuiltNodeModel,),
    "hand-built tokens": (HandBuiltTokenModel,),
}
BASELINES: dict[str, type[ModelTable]] = {"end_to_end": EndToEndModel, "cot": ChainOfThoughtModel}
