"""`reproduce`: the paper's study and the Chomsky suite, from their runs to their reports."""

import hashlib
import sys
import tomllib
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from itertools import product, takewhile
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure
from pydantic import BaseModel

from keras_lss import __version__
from keras_lss.comparison import report
from keras_lss.comparison.report import Comparison, Panel, Runs, curves_of, figure_of, spread
from keras_lss.comparison.runs import Entry, Result, Sweep, TestSet, complete, entries_of
from keras_lss.errors import InputError
from keras_lss.recipe.loading import load_recipe
from keras_lss.recipe.settings import Recipe
from keras_lss.runtime.shipped import shipped_models, shipped_recipes
from keras_lss.scoring import whole_numbers
from keras_lss.tasks.chomsky import PROBLEMS
from keras_lss.training.plan import Plan

if TYPE_CHECKING:
    from keras_lss.model import LatentSolver

SHARPENED = 4.0  # As in the released models.
LENGTHS = range(41, 501, 51)  # At which the suite is scored.

_STUDIES = tomllib.loads(Path(__file__).with_name("studies.toml").read_text("utf-8"))
_SUITE = _STUDIES["suite"]
_REACHED = 0.9
_FAULTS = {"one_node": "One wrong node", "10_percent": "10% wrong", "random_start": "Random start"}


def reproduce(
    out: str | Path | None = None,
    *,
    family: str = "ladder",
    quick: bool = False,
    shipped: bool = False,
    seeds: Sequence[int] | None = None,
    rungs: Sequence[str] | None = None,
    count: int | None = None,
    jobs: int | None = None,
    executor: Executor | None = None,
) -> Comparison:
    """Train a family of recipes, measure them, and draw the paper's figures.

    Args:
        out: The study's folder, by default the family's name. What it holds is reused.
        family: `"tokens"` is the paper's own model, `"ladder"` our faster variant, and
            `"chomsky"` the suite of sequence tasks.
        quick: Whether to run the study on a smaller task, with one seed.
        shipped: Whether to train nothing, and score the shipped models by size.
        seeds: The training seeds, in place of the study's own.
        rungs: The names of the only recipes to run, such as `["ds", "ds_own"]`.
        count: The most examples in any measurement. The suite's default is 50 of each length.
        jobs: As in `compare`.
        executor: As in `compare`.

    Examples:
        >>> keras_lss.reproduce("figure", family="tokens", shipped=True).figure
    """
    out, rungs = Path(out or family), [rungs] if isinstance(rungs, str) else rungs
    whole_numbers([], 1 if count is None else count)
    if shipped and (quick or seeds):
        raise InputError("--shipped trains nothing, so it takes neither --quick nor --seeds")
    if family == "chomsky":
        entries = _suite(out, quick, shipped, seeds, rungs, count or 50)
        sweeps, failures = complete(entries, out, (*report.REPORTS, "rounding.png"), executor, jobs)
        return _suite_report(out, sweeps["size"], failures).write()

    if not (table := _STUDIES["families"].get(family)):
        raise InputError(f"no family {family!r}; choose ladder, tokens or chomsky")
    smaller = _STUDIES["quick"] | table["quick"] if quick else {}
    study, entries = Study(**table | (_STUDIES["shipped"] if shipped else smaller)), []
    known, most = shipped_models() if shipped else shipped_recipes(), count or sys.maxsize
    for name in _chosen(rungs, [name for name in study.rungs if f"{family}/{name}" in known]):
        rung, recipe = study.rungs[name], f"{family}/{name}"
        changes = study.changes | (rung.quick or _fewer_steps(recipe)) if quick else {}
        own_seeds = seeds or ([0] if quick or shipped else rung.seeds or study.seeds)
        runs = entries_of([recipe], out, own_seeds, overrides=changes, shipped=shipped)
        for place, entry in enumerate(runs):
            study.examine(entry, place, {} if quick or shipped else rung.counts, most)
            entry.plan = entry.plan and _sharing_its_start(entry.plan)
        entries += runs
    reports = (*report.REPORTS, "depth.png", "first_fill.png", "sharpening.png")
    return study.reported(out, *complete(entries, out, reports, executor, jobs), most).write()


def _chosen(asked: Sequence[str] | None, known: Collection[str]) -> list[str]:
    if unknown := [name for name in asked or () if name not in known]:
        raise InputError(f"no rung {unknown[0]!r}; this family has {', '.join(known)}")
    return [name for name in known if not asked or name in asked]


# The paper's study.


def _sharing_its_start(plan: Plan) -> Plan:
    """Rungs that differ only in their last stage's self-correction take the same steps before it.

    Resuming is exact, so each ends with the weights that it would have reached alone.
    """
    last = {"__all__": {"states", "faulty", "fault_rate"}}
    alike = plan.recipe.model_dump_json(exclude={"stages": {[*plan.recipe.stages][-1]: last}})
    digest = hashlib.sha256(f"{__version__} {alike}".encode()).hexdigest()[:16]
    return replace(plan, shared_start=plan.out.with_name(".starts") / f"{digest}.npz")


class Rung(BaseModel):
    seeds: list[int] = []  # In place of the study's.
    counts: dict[int, int] = {}  # At some sizes, more circuits than the study's.
    quick: dict[str, object] = {}  # Its changes under --quick; by default, a fifth of the steps.


class Study(BaseModel):
    rungs: dict[str, Rung]
    seeds: list[int]
    changes: dict[str, object] = {}  # To every recipe.
    test_seed: int = 2026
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
        seeds = {
            "seed": self.test_seed,
            "names_seed": self.test_seed if self.random_names else None,
        }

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
            entry.probe = partial(
                _repair_and_fill,
                faults=faults,
                fills=(self.large_nodes, fills),
                seed=self.test_seed,
            )

    def reported(
        self, out: Path, sweeps: dict[str, list[Result]], failures: dict[str, str], most: int
    ) -> Comparison:
        results, figures = sweeps["size"], report.main_figures(sweeps["size"])
        tables = [report.main_tables(results, failures, self.fault_nodes)]
        if self.fault_count:
            repaired = f"{min(self.fault_count, most)} circuits of {self.fault_nodes} nodes"
            tables.append(_reach_table(results, sweeps["sharpened"], repaired))
        if deep := sweeps["depth"]:
            title = f"% of circuits of {self.large_nodes} nodes solved at each depth."
            tables.append(report.solved_table(title, deep, "Depth"))
            figures["depth"] = figure_of(Panel(title, curves_of(deep), "depth", self.trained_depth))
        if filled := [run for run in results if "first_fill" in run.facts]:
            figures["first_fill"] = _first_fills(filled, self.trained_depth)
        if sharp := sweeps["sharpened"]:
            plain = [run for run in results if run.entry in [other.entry for other in sharp]]
            titled = {"As trained": plain, f"The same weights, at sharpness {SHARPENED:g}": sharp}
            trained = plain[0].entry.trained_size
            panels = (Panel(t, curves_of(runs), trained=trained) for t, runs in titled.items())
            figures["sharpening"] = figure_of(*panels)
        return Comparison(out, results, failures, "\n".join(tables), figures)


def _iteration_cap(nodes: int) -> int:
    """It spares the time of runs that never stop. Random circuits are far shallower than this."""
    return 13 + 3 * nodes.bit_length()


def _repair_and_fill(
    model: "LatentSolver", faults: tuple[int, int], fills: tuple[int, int], seed: int
) -> dict[str, object]:
    """`faults` and `fills` are the size and the number of the circuits of each measurement."""
    from keras_lss.interpret import fault_recovery, first_fill, fit_line

    circuits, cap = model.task.generate(*faults, seed=seed), _iteration_cap(faults[0])
    outcomes = fault_recovery(model, circuits, seed=seed, max_iterations=cap)
    recovered = {fault: float(each.solved.mean()) for fault, each in outcomes.items()}
    if not fills[1]:
        return {"recovered": recovered}
    found = first_fill(model, model.task.generate(*fills, seed=seed))
    line, filled = fit_line(*found), ~np.isnan(found.iteration)
    pairs, counts = np.unique(np.stack(found)[:, filled].astype(int), axis=1, return_counts=True)
    return {
        "recovered": recovered,
        "first_fill": np.vstack([pairs, counts]).tolist(),  # Depths, iterations, and nodes.
        "never_filled": int((~filled).sum()),
        "line": line and line._asdict(),
    }


def _fewer_steps(recipe: str) -> dict[str, object]:
    stages = load_recipe(recipe).stages.items()
    return {f"stages.{name}.steps": max(stage.steps // 5, 1) for name, stage in stages}


def _reach_table(results: Runs, sharpened: Runs, repaired: str) -> str:
    """`repaired` says on which circuits repair was measured."""

    def reach(runs: Runs) -> str:
        sizes = report.sets_of(runs)
        held = list(takewhile(lambda n: fmean(run.solved(n) for run in runs) >= _REACHED, sizes))
        largest = f"{'≥ ' * (held == sizes)}{held[-1]:,}" if held else f"< {sizes[0]:,}"
        return f"{largest} ({', '.join(reach([run]) for run in runs)})" if runs[1:] else largest

    def repair(runs: Runs, fault: str) -> str:
        return spread(run.facts["recovered"][fault] for run in runs if "recovered" in run.facts)

    columns: dict[str, Callable[[Runs], str]] = {"Reach": reach}
    if again := {run.method: reach([run]) for run in sharpened}:
        columns["First seed, sharpened"] = lambda runs: again.get(runs[0].method, "–")
    columns |= {heading: partial(repair, fault=fault) for fault, heading in _FAULTS.items()}
    caption = (
        f"Reach is the largest N solved {_REACHED:.0%} of the time. "
        f"Repair is the % of {repaired} solved after each fault."
    )
    return report.table(caption, results, columns)


def _first_fills(runs: Runs, trained_depth: int) -> Figure:
    figure = Figure((4 * len(runs), 4), dpi=110, layout="constrained")
    figure.supylabel("iteration at which a node first fills", fontsize="medium")
    (row,) = figure.subplots(1, len(runs), sharey=True, squeeze=False)
    for axes, run in zip(row, runs, strict=True):
        depths, iterations, nodes = np.array(run.facts["first_fill"])
        axes.axvspan(-0.5, trained_depth + 0.5, color=report.SHADE, lw=0)
        axes.scatter(depths, iterations, s=6 + 4 * np.sqrt(nodes), lw=0)
        never = run.facts["never_filled"]
        notes = [f"{never:,} of {nodes.sum() + never:,.0f} nodes never fill"]
        if line := run.facts["line"]:
            axes.axline((0, line["intercept"]), slope=line["slope"], color="#1c2330", lw=0.8)
            notes.insert(0, f"slope {line['slope']:.2f}, R² = {line['r_squared']:.3f}")
        axes.text(0.04, 0.96, "\n".join(notes), transform=axes.transAxes, va="top", fontsize=9)
        axes.set(title=f"{run.method}, seed {run.seed}", xlabel="depth (shaded: trained on)")
        axes.locator_params(integer=True)
    return figure


# The Chomsky suite.


def _suite(
    out: Path,
    quick: bool,
    shipped: bool,
    seeds: Sequence[int] | None,
    rungs: Sequence[str] | None,
    count: int,
) -> list[Entry]:
    if shipped:
        names = _chosen(rungs, [name for name in PROBLEMS if f"chomsky/{name}" in shipped_models()])
        entries = entries_of({name: f"chomsky/{name}" for name in names}, out, shipped=True)
    else:
        others = map("-".join, product(_SUITE["varied"], ("unrounded", "transformer")))
        names = _chosen(rungs, [*PROBLEMS, *others])
        recipes = {name: _suite_recipe(*name.split("-"), quick=quick) for name in names}
        entries = entries_of(recipes, out, seeds or ([0] if quick else _SUITE["seeds"]))
    lengths = (6, 12) if quick else LENGTHS
    for entry in entries:  # A transformer that never stops is slow on long inputs.
        until_none = "converged" if entry.method.endswith("-transformer") else None
        tests = {n: {"sizes": n, "count": count, "seed": _SUITE["test_seed"]} for n in lengths}
        entry.sweeps["size"] = Sweep(tests, until_none)
    return entries


def _suite_recipe(name: str, variant: str = "", *, quick: bool) -> Recipe:
    smaller = {"task.size": 6, "validation.sizes": [], "run.tries": 1}
    recipe = load_recipe(f"chomsky/{name}", smaller if quick else {})
    if variant == "transformer":
        shared = recipe.model_dump(include={"task", "validation"}, exclude_none=True)
        steps = {"stages.all.steps": 299 if quick else _SUITE["transformer_steps"]}
        return load_recipe({"extends": "transformer", **shared}, steps)
    changes = {f"stages.{stage}.steps": 100 for stage in recipe.stages if quick}
    unrounded = {"model.anchor_options.rounding": False} if variant else {}
    return load_recipe(recipe, changes | unrounded)


def _suite_report(out: Path, results: list[Result], failures: dict[str, str]) -> Comparison:
    def overall(runs: Runs, share: Callable[[Result, TestSet], float | None]) -> str:
        return spread(fmean(share(run, length) or 0 for length in run.sets) for run in runs)

    columns = {
        "Wholly right": partial(overall, share=Result.solved),
        "Tokens right": partial(overall, share=partial(Result.right_at_depth, depth=0)),
    }
    table = report.table(
        "% over all the lengths below: the mean, then each seed.", results, columns
    )
    table += f"\n{report.main_tables(results, failures)}"
    figures, panels = report.main_figures(results), []
    for name in sorted({run.method.partition("-")[0] for run in results if "-" in run.method}):
        runs = [run for run in results if run.method.partition("-")[0] == name]
        panels.append(Panel(name, curves_of(runs), "length", runs[0].entry.trained_size))
    if panels:
        figures["rounding"] = figure_of(*panels)
    return Comparison(out, results, failures, table, figures)
