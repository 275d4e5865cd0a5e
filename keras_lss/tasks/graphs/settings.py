"""The [model] table of the graph block."""

from typing import Annotated, Literal

from pydantic import Field

from keras_lss.recipe.models import LatentModel, Layers, MlpWidth, Workload


class GraphModel(LatentModel):
    title = "the graph block"
    block_class = "keras_lss.blocks.graph.GraphBlock"
    needs = ("symbol", "owner", "twin")

    block: Literal["graph"] = "graph"
    num_layers: Layers = 1  # Also how many edges news can cross in an iteration.
    message_dim: MlpWidth = 16
    count_dim: Annotated[int, Field(ge=0, le=256)] = 0  # Channels that are summed over a node.
    mlp_dim: MlpWidth = 32

    @property
    def workload(self) -> Workload:
        heard = 3 * self.hidden_dim + 4 * self.message_dim + self.mlp_dim
        return Workload(self.num_layers * heard * self.mlp_dim, self.num_layers * 2 * heard)

    @property
    def is_finite(self) -> bool:
        return self.seeks_a_fixed_point

    def solving_bytes(self, nodes: int) -> int:
        kept = 100 + 4 * self.num_layers * self.message_dim
        return kept * nodes if self.is_finite else 4 * super().solving_bytes(nodes)
