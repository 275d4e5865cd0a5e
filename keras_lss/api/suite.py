"""`reproduce --family chomsky`: the suite's 15 tasks, and what rounding is worth on five."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from keras_lss.api.comparing import compare
from keras_lss.comparison import figures, tables
from keras_lss.comparison.results import Comparison
from keras_lss.comparison.study import TEST_SEED, chosen_rungs
from keras_lss.recipe.loading import load_recipe
from keras_lss.tasks.chomsky import PROBLEMS
from keras_lss.training.plan import training_flops

LENGTHS = range(41, 501, 51)
ABLATED = ("parity_check", "cycle_navigation", "even_pairs", "odds_first", "reverse_string")

_QUICK = {"task.size": 6, "validation.sizes": []}


def chomsky(
    out: Path,
    quick: bool,
    seeds: Sequence[int] | None,
    rungs: Sequence[str] | None,
    count: int | None,
    **where: Any,
) -> Comparison:
    others = [f"{name}-{variant}" for name in ABLATED for variant in ("unrounded", "transformer")]
    rungs = chosen_rungs(rungs, [*PROBLEMS, *others])
    comparison = compare(
        {rung: _recipe(*rung.split("-"), quick=quick) for rung in rungs},
        out,
        seeds=seeds or ((0,) if quick else (0, 1, 2)),
        sizes=(6, 12) if quick else LENGTHS,
        count=count or 12,
        eval_seed=TEST_SEED,
        give_up=[rung for rung in rungs if rung.endswith("transformer")],  # It is slow when long.
        **where,
    )
    drawn, results = comparison.figures, comparison.results
    ablated = {r.method.partition("-")[0] for r in results if r.method in others}
    if panels := {
        n: [r for r in results if r.method.partition("-")[0] == n] for n in sorted(ablated)
    }:
        drawn = drawn | {"rounding": figures.side_by_side(panels)}
    table = f"{tables.overall_table(results)}\n{comparison.table}"
    return replace(comparison, table=table, figures=drawn).write()


def _recipe(name: str, variant: str = "", *, quick: bool) -> Any:
    recipe = load_recipe(f"chomsky/{name}", _QUICK if quick else {})
    if quick:
        recipe = load_recipe(recipe, {f"stages.{stage}.steps": 100 for stage in recipe.stages})
    if variant != "transformer":
        return load_recipe(recipe, {"model.anchor_options.rounding": False} if variant else {})
    shared = {
        key: getattr(recipe, key).model_dump(exclude_none=True) for key in ("task", "validation")
    }
    other = load_recipe({"extends": "transformer", **shared})
    ours, theirs = (training_flops(r, r.model.workload.weights) for r in (recipe, other))
    return load_recipe(other, {"stages.all.steps": round(other.steps * ours / theirs)})
