"""What every [model] table has. Each family of tasks adds a table for each of its networks."""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import Field

from keras_lss import compat
from keras_lss.recipe.table import Options, Table, is_import_path, named_part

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
    needs_keras_nlp: ClassVar[bool] = False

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

    kind: Literal["latent"] = "latent"
    anchor: Annotated[str, named_part("argmax", "softmax", "hidden")] = "argmax"
    anchor_options: Options = None
    stopping: Annotated[str, named_part("fixed_point", "none_empty", "count")] | None = None
    stopping_options: Options = None
    recall: bool = True

    state = property(compat.state_of)
    carry = property(compat.carry_of)

    @property
    def stopping_name(self) -> str:
        continuous = self.anchor in ("softmax", "hidden")
        return self.stopping or ("none_empty" if continuous else "fixed_point")

    @property
    def summary(self) -> str:
        return f"{self.title}, the {self.anchor} anchor and the {self.stopping_name} rule"

    def refuse_to_forget(self) -> None:
        """For a block whose symbols hold the answers alone."""
        if not self.recall and self.anchor in ("argmax", "softmax"):
            raise ValueError(
                f'recall = false needs anchor = "hidden" with {self.title}: '
                f"the {self.anchor} anchor would lose the input after one iteration"
            )
