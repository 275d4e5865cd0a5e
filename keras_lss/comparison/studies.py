"""What `reproduce` trains and measures: the paper's study, and the Chomsky suite."""

import tomllib
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel

from keras_lss.comparison.runs import Entry, Sweep, entries_of
from keras_lss.errors import InputError
from keras_lss.recipe.loading import load_recipe
from keras_lss.recipe.settings import Recipe
from keras_lss.runtime.shipped import shipped_models, shipped_recipes
from keras_lss.tasks.chomsky import PROBLEMS

if TYPE_CHECKING:
    from keras_lss.model import LatentSolver

TEST_SEED = 2026
SHARPENED = 4.0  # As in the released models.
LENGTHS = range(41, 501, 51)  # At which the suite is scored.

_STUDIES = tomllib.loads(Path(__file__).with_name("studies.toml").read_text("utf-8"))


class Rung(BaseModel):
    seeds: list[int] = []  # In place of the study's.
    counts: dict[int, int] = {}  # At some sizes, more circuits than the study's.
    quick: dict[str, object] = {}  # Its changes under --quick; by default, a fifth of the steps.


class Study(BaseModel):
    rungs: dict[str, Rung]
    seeds: list[int]
    changes: dict[str, object] = {}  # To every recipe.
    random_names: bool = False
    counts: dict[int, int]  # Circuits at each size. A sweep ends where a model solves none.
    sharpened_counts: dict[int, int] = {}  # The same, for each rung's first seed, sharpened.
    depth_counts: dict[int, int]  # Circuits of `large_nodes` nodes, at each depth.
    depth_seeds: int = 3  # How many of each rung's seeds are measured by depth.
    trained_depth: int = 6
    large_nodes: int = 128
    fault_nodes: int = 32
    fault_count: int = 128
    fill_count: int = 32

    def examine(self, entry: Entry, place: int, counts: dict[int, int], most: int) -> None:
        """Say what is measured of a rung's `place`th seed, on at most `most` circuits each time."""
        latent = entry.spec.is_latent
        seeds = {"seed": TEST_SEED, "names_seed": TEST_SEED if self.random_names else None}

        def by_size(counts: dict[int, int], **options: float) -> Sweep:
            tests = {
                n: {"sizes": n, "count": min(count, most), **seeds, **options}
                | {"max_iterations": _iteration_cap(n) if latent else None}
                for n, count in counts.items()
                if n <= entry.spec.architecture.most_positions
            }
            return Sweep(tests, "solved")

        entry.sweeps["size"] = by_size(self.counts | counts)
        if latent and self.sharpened_counts and place == 0:
            entry.sweeps["sharpened"] = by_size(self.sharpened_counts, sharpness=SHARPENED)
        if latent and self.depth_counts and place < self.depth_seeds:
            options = {"sizes": self.large_nodes, **seeds}  # The cap never follows the depth.
            depths = self.depth_counts.items()
            tests = {d: {"depth": d, "count": min(n, most), **options} for d, n in depths}
            entry.sweeps["depth"] = Sweep(tests, "solved")
        if latent and self.fault_count:
            # Only a model that is told no depths has to find an order of its own.
            fills = min(self.fill_count, most) * entry.method.endswith("self_scheduled")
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
    if not (table := _STUDIES["families"].get(family)):
        raise InputError(f"no family {family!r}; choose ladder, tokens or chomsky")
    changes = (
        _STUDIES["shipped"] if shipped else _STUDIES["quick"] | table["quick"] if quick else {}
    )
    study, entries = Study(**table | changes), []
    known = shipped_models() if shipped else shipped_recipes()
    for name in _chosen(rungs, [name for name in study.rungs if f"{family}/{name}" in known]):
        rung, recipe, small = study.rungs[name], f"{family}/{name}", quick or shipped
        changes = study.changes | (rung.quick or _fewer_steps(recipe)) if quick else {}
        own_seeds = seeds or ([0] if small else rung.seeds or study.seeds)
        runs = entries_of([recipe], out, own_seeds, overrides=changes, shipped=shipped)
        for place, entry in enumerate(runs):
            study.examine(entry, place, {} if small else rung.counts, most)
        entries += runs
    return study, entries


def _fewer_steps(recipe: str) -> dict[str, object]:
    stages = load_recipe(recipe).stages.items()
    return {f"stages.{name}.steps": max(stage.steps // 5, 1) for name, stage in stages}


def _chosen(asked: Sequence[str] | None, known: Collection[str]) -> list[str]:
    if unknown := [name for name in asked or () if name not in known]:
        raise InputError(f"no rung {unknown[0]!r}; this family has {', '.join(known)}")
    return [name for name in known if not asked or name in asked]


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
        varied = _STUDIES["transformer_steps"]
        others = [f"{name}-{kind}" for name in varied for kind in ("unrounded", "transformer")]
        names = _chosen(rungs, [*PROBLEMS, *others])
        recipes = {name: _suite_recipe(*name.split("-"), quick=quick) for name in names}
        entries = entries_of(recipes, out, seeds or ((0,) if quick else (0, 1, 2)))
    lengths = (6, 12) if quick else LENGTHS
    for entry in entries:  # A transformer that never stops is slow on long inputs.
        until_none = "converged" if entry.method.endswith("-transformer") else None
        tests = {n: {"sizes": n, "count": count, "seed": TEST_SEED} for n in lengths}
        entry.sweeps["size"] = Sweep(tests, until_none)
    return entries


def _suite_recipe(name: str, variant: str = "", *, quick: bool) -> Recipe:
    recipe = load_recipe(
        f"chomsky/{name}", {"task.size": 6, "validation.sizes": []} if quick else {}
    )
    if variant == "transformer":
        shared = recipe.model_dump(include={"task", "validation"}, exclude_none=True)
        steps = {"stages.all.steps": 299 if quick else _STUDIES["transformer_steps"][name]}
        return load_recipe({"extends": "transformer", **shared}, steps)
    changes = {f"stages.{stage}.steps": 100 for stage in recipe.stages if quick}
    return load_recipe(
        recipe, changes | ({"model.anchor_options.rounding": False} if variant else {})
    )
