"""The paper's study: which rungs are trained, and on which circuits they are measured."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from keras_lss.comparison.plan import Entry, plan
from keras_lss.comparison.published import METHODS
from keras_lss.errors import InputError
from keras_lss.runtime.shipped import recipe_name

TEST_SEED = 2026
SHARPENED = 4.0  # As in the released models.


class Rung(NamedTuple):
    recipe: str
    seeds: Sequence[int]
    switch: Sequence[str] = ()  # A setting that makes this rung of another's recipe.
    changes: Mapping[str, Any] = {}
    counts: Mapping[int, int] = {}  # At some sizes, more circuits than the study's.


@dataclass(frozen=True)
class Study:
    rungs: dict[str, Rung]
    counts: dict[int, int]  # Circuits at each size. A sweep ends where a model solves none.
    sharpened_counts: dict[int, int]  # The same, at another sharpness.
    depth_counts: dict[int, int]  # Circuits of `large_nodes` nodes, at each depth.
    trained_depth: int = 6
    large_nodes: int = 128
    fault_nodes: int = 32
    fault_count: int = 128
    fill_count: int = 32
    first_seed_only: tuple[str, ...] = ("sharpened",)  # Measurements that other seeds skip.

    def entries(self, seeds: Sequence[int] | None, rungs: Sequence[str] | None) -> list[Entry]:
        chosen = (self.rungs[name] for name in chosen_rungs(rungs, self.rungs))
        return [e for r in chosen for e in plan([r.recipe], seeds or r.seeds, r.switch, r.changes)]

    def of_rung(self, recipe: str) -> "Study":
        """`recipe` is named as in a table, such as `tokens-ds`."""
        more = (r.counts for r in self.rungs.values() if recipe_name(r.recipe) == recipe)
        return replace(self, counts=self.counts | dict(next(more, {})))

    def with_at_most(self, count: int) -> "Study":
        """The same study, with no more than `count` circuits in any measurement."""
        sweeps: dict[str, Any] = {
            sweep: {point: min(own, count) for point, own in getattr(self, sweep).items()}
            for sweep in ("counts", "sharpened_counts", "depth_counts")
        }
        fault_count, fill_count = min(self.fault_count, count), min(self.fill_count, count)
        return replace(self, **sweeps, fault_count=fault_count, fill_count=fill_count)

    def quick(self, changes: Mapping[str, Mapping[str, Any]]) -> "Study":
        """One seed of each rung, on a smaller task."""
        rungs = {
            name: rung._replace(seeds=(0,), counts={}, changes=_QUICK_TASK | dict(changes[name]))
            for name, rung in self.rungs.items()
        }
        return replace(
            self,
            rungs=rungs,
            counts=dict.fromkeys((8, 16, 24, 32, 64), 64) | {128: 32, 256: 16},
            sharpened_counts={64: 32, 128: 32, 256: 16, 512: 8} if self.sharpened_counts else {},
            depth_counts=dict.fromkeys((4, 8, 16, 32, 50), 16),
            trained_depth=4,
            large_nodes=64,
            fault_nodes=16,
        )


def chosen_rungs(asked: Sequence[str] | None, known: Collection[str]) -> list[str]:
    if unknown := [name for name in asked or () if name not in known]:
        raise InputError(f"no rung {unknown[0]!r}; this family has {', '.join(known)}")
    return [name for name in known if not asked or name in asked]


def iteration_cap(nodes: int) -> int:
    """It spares the time of runs that never stop. Random circuits are far shallower than this."""
    return 13 + 3 * nodes.bit_length()


def study_of(family: str, quick: bool) -> Study:
    if family not in _FAMILIES:
        raise InputError(f"no family {family!r}; choose {', '.join(_FAMILIES)} or chomsky")
    study, quick_changes = _FAMILIES[family]
    return study.quick(quick_changes) if quick else study


_LADDER = Study(
    # Chain of thought takes as long as five other rungs.
    rungs={n: Rung(f"ladder/{n}", (0, 1) if n == "cot" else (0, 1, 2)) for n in METHODS},
    counts=dict.fromkeys((8, 16, 24, 32, 40, 48, 64, 128), 256)
    | {256: 128, 384: 64, 512: 64, 768: 32, 1_024: 32},
    sharpened_counts={128: 128, 256: 64, 512: 32, 1_024: 32, 2_048: 16, 4_096: 8, 8_192: 4},
    depth_counts=dict.fromkeys((6, 12, 25, 50, 75, 100), 64),
)
_FRESH_SEEDS = (10, 11, 12)  # Lower ones guided the design.
_MORE = {32: 1_024, 128: 1_024, 256: 32}  # To tell 99.6% from 99.
_TOKENS = Study(  # A circuit of 128 nodes takes over half a second, and it has 256 names.
    rungs={
        name: Rung(f"tokens/{name}", _FRESH_SEEDS, counts=_MORE if name.startswith("ds_") else {})
        for name in ("ds_own", "ds", "ds_ec", "continuous", "self_scheduled")
    }
    | {"recall": Rung("tokens/continuous", _FRESH_SEEDS, ["model.recall=true"])},
    counts={32: 256, 64: 32, 128: 64, 256: 8},
    sharpened_counts={},
    depth_counts=dict.fromkeys((6, 12, 25, 50, 100), 4),
    fault_count=32,
    fill_count=8,
    first_seed_only=("depth",),
)

_QUICK_TASK = {"task.modulus": 5, "task.nodes": 16, "task.max_depth": 4, "validation.sizes": []}
_LATENT = {
    "model.num_mlps": 2,
    "stages.arithmetic.steps": 200,
    "stages.deep.steps": 600,
    "stages.deep.unroll.min_nodes": 12,
}
_END_TO_END = {
    "model.hidden_dim": 64,
    "stages.depth_1.steps": 100,
    "stages.depth_3.steps": 200,
    "stages.depth_5.steps": 700,
    "stages.depth_5.unroll.max_depth": 4,
    "stages.any_size.steps": 500,
}
_QUICK_LADDER: dict[str, Mapping[str, Any]] = dict.fromkeys(METHODS, _LATENT) | {
    "feedforward": _END_TO_END | {"model.num_layers": 5},
    "recurrent": _END_TO_END | {"model.num_repeats": 5},
    "cot": {
        "stages.short.steps": 500,
        "stages.medium.steps": 1400,
        "stages.medium.unroll.nodes": 16,
        "stages.long": False,
    },
    "self_scheduled": _LATENT | {"stages.deep.unroll.iterations": 5},
}
_FEWER_STEPS = {
    "stages.operands.steps": 200,
    "stages.sums.steps": 150,
    "stages.sums.one_step.nodes": 16,
    "stages.deep.steps": 600,
    "stages.whole.steps": 100,
}
_QUICK_TOKENS: dict[str, Mapping[str, Any]] = dict.fromkeys(_TOKENS.rungs, _FEWER_STEPS)

_FAMILIES = {"ladder": (_LADDER, _QUICK_LADDER), "tokens": (_TOKENS, _QUICK_TOKENS)}
