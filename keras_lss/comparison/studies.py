"""What `reproduce` trains and measures: the paper's study, and the Chomsky suite."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from keras_lss.comparison.results import METHODS
from keras_lss.comparison.runs import Entry, Sweep, entries_of
from keras_lss.core.task import Solution
from keras_lss.errors import InputError
from keras_lss.recipe.loading import load_recipe
from keras_lss.recipe.settings import Recipe
from keras_lss.runtime.shipped import shipped_models, shipped_recipes
from keras_lss.tasks.chomsky import PROBLEMS

if TYPE_CHECKING:
    from keras_lss.core.latent_solver import LatentSolver

TEST_SEED = 2026
SHARPENED = 4.0  # As in the released models.
LENGTHS = range(41, 501, 51)  # At which the suite is scored.


class Rung(NamedTuple):
    recipe: str
    seeds: Sequence[int]
    counts: Mapping[int, int] = {}  # At some sizes, more circuits than the study's.
    quick: Mapping[str, object] | None = None  # Its changes under --quick; by default, fewer steps.


@dataclass(frozen=True)
class Study:
    rungs: dict[str, Rung]
    counts: dict[int, int]  # Circuits at each size. A sweep ends where a model solves none.
    sharpened_counts: dict[int, int] = field(default_factory=dict)  # Of each rung's first seed.
    depth_counts: dict[int, int] = field(default_factory=dict)  # Circuits of `large_nodes` nodes.
    depth_seeds: int = 3  # How many of each rung's seeds are measured by depth.
    names_seed: int | None = None
    trained_depth: int = 6
    large_nodes: int = 128
    fault_nodes: int = 32
    fault_count: int = 128
    fill_count: int = 32

    def examine(self, entry: Entry, rung: Rung, place: int, most: int) -> None:
        """Say what is measured of a rung's `place`th seed, on at most `most` circuits each time."""
        latent, counts = entry.spec.is_latent, self.counts | dict(rung.counts)
        seeds = {"seed": TEST_SEED, "names_seed": self.names_seed}

        def by_size(counts: dict[int, int], **options: float) -> Sweep:
            tests = {
                n: {"sizes": n, "count": min(count, most), **seeds, **options}
                | {"max_iterations": _iteration_cap(n) if latent else None}
                for n, count in counts.items()
                if n <= entry.spec.architecture.most_positions
            }
            return Sweep({**tests}, "solved")

        entry.sweeps["size"] = by_size(counts)
        if latent and self.sharpened_counts and place == 0:
            entry.sweeps["sharpened"] = by_size(self.sharpened_counts, sharpness=SHARPENED)
        if latent and self.depth_counts and place < self.depth_seeds:
            options = {"sizes": self.large_nodes, **seeds}  # The cap never follows the depth.
            depths = self.depth_counts.items()
            tests = {d: {"depth": d, "count": min(n, most), **options} for d, n in depths}
            entry.sweeps["depth"] = Sweep({**tests}, "solved")
        if latent and self.fault_count:
            # Only a model that is told no depths has to find an order of its own.
            fills = min(self.fill_count, most) * rung.recipe.endswith("self_scheduled")
            faults = self.fault_nodes, min(self.fault_count, most)
            entry.probe = partial(_repair_and_fill, faults=faults, fills=(self.large_nodes, fills))


def _iteration_cap(nodes: int) -> int:
    """It spares the time of runs that never stop. Random circuits are far shallower than this."""
    return 13 + 3 * nodes.bit_length()


def _repair_and_fill(
    model: "LatentSolver", faults: tuple[int, int], fills: tuple[int, int]
) -> dict[str, Any]:
    """`faults` and `fills` are the size and the number of the circuits of each measurement."""
    from keras_lss.interpret import fault_recovery, first_fill, fit_line

    circuits, cap = model.task.generate(*faults, seed=TEST_SEED), _iteration_cap(faults[0])
    outcomes = fault_recovery(model, circuits, seed=TEST_SEED, max_iterations=cap)
    facts = {"recovered": {fault: float(each.solved.mean()) for fault, each in outcomes.items()}}
    if not fills[1]:
        return facts
    found = first_fill(model, model.task.generate(*fills, seed=TEST_SEED))
    line, filled = fit_line(*found), ~np.isnan(found.iteration)
    pairs, counts = np.unique(np.stack(found)[:, filled].astype(int), axis=1, return_counts=True)
    return facts | {
        "first_fill": np.vstack([pairs, counts]).tolist(),  # Depths, iterations, and nodes.
        "never_filled": int((~filled).sum()),
        "line": line and line._asdict(),
    }


def paper_study(
    family: str,
    out: Path,
    quick: bool,
    shipped: bool,
    seeds: Sequence[int] | None,
    rungs: Sequence[str] | None,
    most: int,
) -> tuple[Study, list[Entry]]:
    if family not in _FAMILIES:
        raise InputError(f"no family {family!r}; choose {', '.join(_FAMILIES)} or chomsky")
    study, entries = _FAMILIES[family], []
    if shipped:
        recipes = {name: rung.recipe for name, rung in study.rungs.items()}
        plain = {name: Rung(each, ()) for name, each in recipes.items() if each in shipped_models()}
        study = Study(plain, _SHIPPED_COUNTS, names_seed=study.names_seed, fault_count=0)
    elif quick:
        sharpened = {64: 32, 128: 32, 256: 16, 512: 8} if study.sharpened_counts else {}
        once = {name: rung._replace(seeds=(0,), counts={}) for name, rung in study.rungs.items()}
        study = replace(study, rungs=once, sharpened_counts=sharpened, **_QUICK_STUDY)
        study = replace(study, trained_depth=4) if family == "ladder" else study
    for name in _chosen(rungs, study.rungs):
        rung = study.rungs[name]
        changes = (rung.quick or _fewer_steps(rung.recipe)) if quick else {}
        own_seeds = seeds or rung.seeds or (0,)
        runs = entries_of([rung.recipe], out, own_seeds, (), changes, shipped=shipped)
        for place, entry in enumerate(runs):
            study.examine(entry, rung, place, most)
        entries += runs
    return study, entries


def _fewer_steps(name: str) -> dict[str, object]:
    stages = load_recipe(name).stages.items()
    steps = {f"stages.{name}.steps": max(stage.steps // 5, 1) for name, stage in stages}
    return {"task.modulus": 5, "validation.sizes": [], **steps}


def _chosen(asked: Sequence[str] | None, known: Collection[str]) -> list[str]:
    if unknown := [name for name in asked or () if name not in known]:
        raise InputError(f"no rung {unknown[0]!r}; this family has {', '.join(known)}")
    return [name for name in known if not asked or name in asked]


_SHIPPED_COUNTS = dict.fromkeys((8, 16, 32, 48, 64), 32) | {96: 16, 128: 16}
_QUICK_STUDY: dict[str, Any] = {
    "counts": dict.fromkeys((8, 16, 24, 32, 64), 64) | {128: 32, 256: 16},
    "depth_counts": dict.fromkeys((4, 8, 16, 32, 50), 16),
    "large_nodes": 64,
    "fault_nodes": 16,
}
_SMALL_TASK = {"task.modulus": 5, "task.nodes": 16, "task.max_depth": 4, "validation.sizes": []}
_LATENT = _SMALL_TASK | {
    "model.num_mlps": 2,
    "stages.arithmetic.steps": 200,
    "stages.deep.steps": 600,
    "stages.deep.unroll.min_nodes": 12,
}
_END_TO_END = _SMALL_TASK | {
    "model.hidden_dim": 64,
    "stages.depth_1.steps": 100,
    "stages.depth_3.steps": 200,
    "stages.depth_5.steps": 700,
    "stages.depth_5.unroll.max_depth": 4,
    "stages.any_size.steps": 500,
}
_CHAIN_OF_THOUGHT = _SMALL_TASK | {
    "stages.short.steps": 500,
    "stages.medium.steps": 1400,
    "stages.medium.unroll.nodes": 16,
    "stages.long": False,
}
_QUICK_LADDER = dict.fromkeys(METHODS, _LATENT) | {
    "feedforward": _END_TO_END | {"model.num_layers": 5},
    "recurrent": _END_TO_END | {"model.num_repeats": 5},
    "cot": _CHAIN_OF_THOUGHT,
    "self_scheduled": _LATENT | {"stages.deep.unroll.iterations": 5},
}
_LADDER = Study(
    rungs={  # Chain of thought takes as long as five other rungs.
        name: Rung(f"ladder/{name}", (0, 1) if name == "cot" else (0, 1, 2), quick=changes)
        for name, changes in _QUICK_LADDER.items()
    },
    counts=dict.fromkeys((8, 16, 24, 32, 40, 48, 64, 128), 256)
    | {256: 128, 384: 64, 512: 64, 768: 32, 1_024: 32},
    sharpened_counts={128: 128, 256: 64, 512: 32, 1_024: 32, 2_048: 16, 4_096: 8, 8_192: 4},
    depth_counts=dict.fromkeys((6, 12, 25, 50, 75, 100), 64),
)
_FRESH_SEEDS = (20, 21, 22)  # Lower ones guided the design.
_MORE = {32: 1_024, 128: 1_024, 256: 32}  # To tell 99.6% from 99.
_TOKEN_RUNGS = {
    "ds_own": Rung("tokens/ds_own", _FRESH_SEEDS, counts=_MORE),
    "ds": Rung("tokens/ds", _FRESH_SEEDS),
    "ds_ec": Rung("tokens/ds_ec", _FRESH_SEEDS, counts=_MORE),
    "continuous": Rung("tokens/continuous", _FRESH_SEEDS),
    "self_scheduled": Rung("tokens/self_scheduled", _FRESH_SEEDS),
    "all_operators": Rung("tokens/all_operators", _FRESH_SEEDS[:1], counts=_MORE),
}
_TOKENS = Study(  # A circuit of 128 nodes takes over half a second, and it has 256 names.
    rungs={name: rung for name, rung in _TOKEN_RUNGS.items() if rung.recipe in shipped_recipes()},
    counts={32: 256, 64: 32, 128: 64, 256: 8},
    depth_counts=dict.fromkeys((6, 12, 25, 50, 100), 4),
    depth_seeds=1,
    names_seed=TEST_SEED if hasattr(Solution, "factors_right") else None,
    fault_count=32,
    fill_count=8,
)
_FAMILIES = {"ladder": _LADDER, "tokens": _TOKENS}


# The suite's 15 tasks. On five, the model is set beside itself without rounding, and beside the
# recipe `transformer`, which gets these steps so that both do about as many operations.
TRANSFORMER_STEPS = {
    "parity_check": 1_376,
    "cycle_navigation": 1_469,
    "even_pairs": 739,
    "odds_first": 2_027,
    "reverse_string": 3_798,
}


def suite(
    out: Path,
    quick: bool,
    shipped: bool,
    seeds: Sequence[int] | None,
    rungs: Sequence[str] | None,
    count: int,
) -> list[Entry]:
    if shipped:
        trained = [name for name in PROBLEMS if f"chomsky/{name}" in shipped_models()]
        entries = entries_of(
            {n: f"chomsky/{n}" for n in _chosen(rungs, trained)}, out, shipped=True
        )
    else:
        others = [f"{n}-{kind}" for n in TRANSFORMER_STEPS for kind in ("unrounded", "transformer")]
        names = _chosen(rungs, [*PROBLEMS, *others])
        recipes = {name: _suite_recipe(*name.split("-"), quick=quick) for name in names}
        entries = entries_of(recipes, out, seeds or ((0,) if quick else (0, 1, 2)))
    lengths = (6, 12) if quick else LENGTHS
    for entry in entries:  # A transformer that never stops is slow on long inputs.
        until_none = "converged" if entry.method.endswith("-transformer") else None
        tests = {n: {"sizes": n, "count": count, "seed": TEST_SEED} for n in lengths}
        entry.sweeps["size"] = Sweep({**tests}, until_none)
    return entries


def _suite_recipe(name: str, variant: str = "", *, quick: bool) -> Recipe:
    recipe = load_recipe(
        f"chomsky/{name}", {"task.size": 6, "validation.sizes": []} if quick else {}
    )
    if variant == "transformer":
        shared = recipe.model_dump(include={"task", "validation"}, exclude_none=True)
        steps = {"stages.all.steps": 299 if quick else TRANSFORMER_STEPS[name]}
        return load_recipe({"extends": "transformer", **shared}, steps)
    changes = {f"stages.{stage}.steps": 100 for stage in recipe.stages if quick}
    return load_recipe(
        recipe, changes | ({"model.anchor_options.rounding": False} if variant else {})
    )
