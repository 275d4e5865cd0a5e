"""The paper's study: which rungs are trained, and on which circuits they are measured."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from keras_lss.comparison.plan import Entry, plan
from keras_lss.comparison.published import METHODS

TEST_SEED = 2026
SHARPENED = 4.0  # As in the released models.

_COT_SEEDS = 2  # By default: it takes as long as five other rungs.


@dataclass(frozen=True)
class Study:
    seeds: tuple[int, ...]
    counts: dict[int, int]  # Circuits at each size. A sweep ends where a model solves none.
    sharpened_counts: dict[int, int]  # The first seed of each latent rung is swept again so.
    fault_nodes: int
    fill_nodes: int
    changes: dict[str, dict[str, Any]] = field(default_factory=dict)  # To each rung's recipe.

    def entries(self, seeds: Sequence[int] | None) -> list[Entry]:
        entries = []
        for rung in METHODS:
            usual = self.seeds[:_COT_SEEDS] if rung == "cot" else self.seeds
            entries += plan([f"ladder/{rung}"], seeds or usual, [], self.changes.get(rung, {}))
        return entries


def iteration_cap(nodes: int) -> int:
    """It spares the time of runs that never stop. Random circuits are far shallower than this."""
    return 13 + 3 * nodes.bit_length()


FULL = Study(
    seeds=(0, 1, 2),
    counts=dict.fromkeys((8, 16, 24, 32, 40, 48, 64, 128), 256)
    | {256: 128, 384: 64, 512: 64, 768: 32, 1_024: 32},
    sharpened_counts={128: 128, 256: 64, 512: 32, 1_024: 32, 2_048: 16, 4_096: 8, 8_192: 4},
    fault_nodes=32,
    fill_nodes=128,
)

_TASK = {"task.modulus": 5, "task.nodes": 16, "task.max_depth": 4, "validation.sizes": []}
_LATENT = _TASK | {
    "model.num_mlps": 2,
    "stages.arithmetic.steps": 200,
    "stages.deep.steps": 600,
    "stages.deep.unroll.min_nodes": 12,
}
_END_TO_END = _TASK | {
    "model.hidden_dim": 64,
    "stages.depth_1.steps": 100,
    "stages.depth_3.steps": 200,
    "stages.depth_5.steps": 700,
    "stages.depth_5.unroll.max_depth": 4,
    "stages.any_size.steps": 500,
}
_COT = _TASK | {
    "stages.short.steps": 500,
    "stages.medium.steps": 1400,
    "stages.medium.unroll.nodes": 16,
    "stages.long": False,
}

QUICK = Study(
    seeds=(0,),
    counts=dict.fromkeys((8, 16, 24, 32, 64), 64) | {128: 32, 256: 16},
    sharpened_counts={64: 32, 128: 32, 256: 16, 512: 8},
    fault_nodes=16,
    fill_nodes=64,
    changes=dict.fromkeys(METHODS, _LATENT)
    | {
        "feedforward": _END_TO_END | {"model.num_layers": 5},
        "recurrent": _END_TO_END | {"model.num_repeats": 5},
        "cot": _COT,
        "self_scheduled": _LATENT | {"stages.deep.unroll.iterations": 5},
    },
)
