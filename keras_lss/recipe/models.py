"""What every [model] table has. Each block adds its own keys in a subclass."""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from keras_lss import compat
from keras_lss.errors import InputError
from keras_lss.recipe.table import Options, Table, is_import_path, named_part
from keras_lss.runtime.limits import MAX_CELLS
from keras_lss.runtime.machine import refuse_over_memory, visible_gpus

_CPU_NUMBERS = 2**18  # In the state of a batch that stays in the processor's cache.

Heads = Annotated[int, Field(gt=0, le=64)]
HeadWidth = Annotated[int, Field(gt=0, le=512)]
Layers = Annotated[int, Field(gt=0, le=64)]
MlpWidth = Annotated[int, Field(gt=0, le=16_384)]


class Workload(NamedTuple):
    """Rough sizes of one pass, for estimates of time and memory."""

    weights: int
    activations: int  # Numbers kept for the backward pass, for each position.
    heads: int = 0  # Over all layers.
    attended: int = 0  # Multiply-adds in attention, for each pair of positions.
    passes: int = 1  # How often each weight is applied.


class ModelTable(Table):
    title: ClassVar[str]
    solver_class: ClassVar[str]  # Classes are imported on demand, so a table needs no backend.
    trainer_class: ClassVar[str]
    needs: ClassVar[tuple[str, ...]] = ("x",)  # The input fields that it reads.
    needs_keras_nlp: ClassVar[bool] = False
    ignores_padding: ClassVar[bool] = True  # So solving may pad, and compile fewer shapes.
    ignores_other_keys: ClassVar[bool] = False

    kind: str = "latent"
    hidden_dim: Annotated[int, Field(gt=0, le=4_096)] = 96

    @property
    def positions_a_node(self) -> int:
        return 1

    @property
    def workload(self) -> Workload:
        return Workload(weights=0, activations=self.hidden_dim)

    @property
    def is_finite(self) -> bool:
        """Whether an iteration is a function of a few symbols a node, run to a fixed point."""
        return False

    @property
    def summary(self) -> str:
        return self.title

    def solving_bytes(self, nodes: int) -> int:
        """Roughly, for one example."""
        return 12 * nodes * (self.hidden_dim + getattr(self, "mlp_dim", 0))

    @property
    def most_positions(self) -> int:
        return MAX_CELLS

    def check_positions(self, count: int) -> None:
        """Refuse an example that the model, or this machine, cannot take."""
        if count > MAX_CELLS:
            raise InputError(f"{count:,} cells are over the limit of {MAX_CELLS:,}")
        if (needed := self.solving_bytes(count)) > 2**28 and not visible_gpus():
            refuse_over_memory(needed, f"an example of {count:,} positions", "use a smaller one")

    @property
    def drawn_beside(self) -> str | None:
        """A shipped model with the other kind of state, for `interpret` to compare drift with."""
        return None

    def why_slow(self, positions: int) -> str | None:
        """A warning, if an example of this size may take hours."""
        return None

    def as_read(self, example: Any) -> Any:
        """The example, in the order in which this model reads it."""
        return example

    def rows_on_cpu(self, positions: int, count: int) -> int:
        """How many of `count` examples to run together: a power of two, for few compilations."""
        width = self.hidden_dim + self.workload.heads * positions // 4
        fit = max(1, _CPU_NUMBERS // (positions * width))
        return 1 << min(fit.bit_length() - 1, (count - 1).bit_length())

    @property
    def imports(self) -> list[str]:
        """The user's classes that building this model imports."""
        named = (getattr(self, key, None) for key in ("block", "anchor", "stopping"))
        return [name for name in named if name and is_import_path(name)]

    def config(self) -> dict[str, Any]:
        """As a model stores it. The default anchor is left out, so that a keyword can set it."""
        keys = self.model_dump(mode="json", exclude_none=True)
        return {key: value for key, value in keys.items() if (key, value) != ("anchor", "argmax")}


class LatentModel(ModelTable):
    solver_class = "keras_lss.core.latent_solver.LatentSolver"
    trainer_class = "keras_lss.training.unroll.LatentTrainer"
    block_class: ClassVar[str] = ""
    state_holds_input: ClassVar[bool] = False

    kind: Literal["latent"] = "latent"
    anchor: Annotated[str, named_part("argmax", "softmax", "hidden", "symbols")] = "argmax"
    anchor_options: Options = None
    stopping: Annotated[str, named_part("settled", "fixed_point", "none_empty", "count")] | None = (
        None
    )
    stopping_options: Options = None
    recall: bool = True

    state = property(compat.state_of)
    carry = property(compat.carry_of)

    @property
    def stopping_name(self) -> str:
        usual = {"softmax": "none_empty", "hidden": "none_empty", "symbols": "settled"}
        return self.stopping or usual.get(self.anchor, "fixed_point")

    @property
    def makes_up_symbols(self) -> bool:
        return self.anchor == "symbols" and bool((self.anchor_options or {}).get("rounding", True))

    @property
    def seeks_a_fixed_point(self) -> bool:
        """Of a state that is the answers."""
        return (self.anchor, self.stopping_name) == ("argmax", "fixed_point")

    @property
    def summary(self) -> str:
        return f"{self.title}, the {self.anchor} anchor and the {self.stopping_name} rule"

    @model_validator(mode="after")
    def _the_input_is_kept(self) -> Self:
        if not (self.recall or self.state_holds_input) and self.anchor in ("argmax", "softmax"):
            raise ValueError(
                f'recall = false needs anchor = "hidden" with {self.title}: '
                f"the {self.anchor} anchor would lose the input after one iteration"
            )
        return self
