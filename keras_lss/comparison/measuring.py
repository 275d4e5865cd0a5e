"""What the study measures of one trained rung."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from keras_lss.comparison.study import SHARPENED, TEST_SEED, Study, iteration_cap
from keras_lss.interpret.dynamics import fault_recovery, first_fill, fit_line
from keras_lss.model import LatentSolver
from keras_lss.runtime import progress
from keras_lss.runtime.files import write_json
from keras_lss.scoring.rows import row_of, row_writer
from keras_lss.scoring.scores import attempts
from keras_lss.solver import Solver
from keras_lss.tasks.base import Attempt

FORMAT = 1


def measure(model: Solver, study: Study, files: dict[str, Path]) -> None:
    """Write each of `files`, whose keys are among `solved`, `depth`, `sharpened` and `inside`."""
    if "solved" in files:
        _sweep(model, _of_size, study.counts, files["solved"])
    if "depth" in files:
        _sweep(model, partial(_of_depth, study.large_nodes), study.depth_counts, files["depth"])
    if "sharpened" in files:
        sharpened = model.with_settings(model.spec.with_sharpness(SHARPENED))
        _sweep(sharpened, _of_size, study.sharpened_counts, files["sharpened"])
    if "inside" in files and isinstance(model, LatentSolver):
        fills = _first_fills(model, study) if study.fill_count else {}
        write_json(files["inside"], {"format": FORMAT, "recovered": _repair(model, study), **fills})


def _sweep(
    model: Solver, attempts_at: Callable[..., Iterator[Attempt]], counts: dict[int, int], path: Path
) -> None:
    with row_writer(path) as write:
        for point, count in counts.items():
            solved = 0
            with progress.shown(f"{path.name}, at {point:,}", count):
                for number, attempt in enumerate(attempts_at(model, point, count), 1):
                    write(row_of(number, attempt, model.task))
                    solved += attempt.solved
            if not solved:
                break


def _of_size(model: Solver, nodes: int, count: int) -> Iterator[Attempt]:
    if nodes <= model.spec.architecture.most_positions:
        cap = iteration_cap(nodes) if model.spec.is_latent else None
        circuits = model.task.generate(nodes, count, seed=TEST_SEED)
        yield from attempts(partial(model.solve_many, max_iterations=cap), circuits, model.task)


def _of_depth(nodes: int, model: Solver, depth: int, count: int) -> Iterator[Attempt]:
    """The cap on iterations is the usual one, which follows the size and never the depth."""
    circuits = model.task.generate(nodes, count, depth=depth, seed=TEST_SEED)
    return attempts(model.solve_many, circuits, model.task)


def _repair(model: LatentSolver, study: Study) -> dict[str, float]:
    circuits = model.task.generate(study.fault_nodes, study.fault_count, seed=TEST_SEED)
    cap = iteration_cap(study.fault_nodes)
    outcomes = fault_recovery(model, circuits, seed=TEST_SEED, max_iterations=cap)
    return {fault: float(outcome.solved.mean()) for fault, outcome in outcomes.items()}


def _first_fills(model: LatentSolver, study: Study) -> dict[str, Any]:
    circuits = model.task.generate(study.large_nodes, study.fill_count, seed=TEST_SEED)
    fills = first_fill(model, circuits)
    line, filled = fit_line(*fills), ~np.isnan(fills.iteration)
    pairs, counts = np.unique(np.stack(fills)[:, filled].astype(int), axis=1, return_counts=True)
    return {
        "first_fill": np.vstack([pairs, counts]).tolist(),  # Depths, iterations, and nodes.
        "never_filled": int((~filled).sum()),
        "line": line and line._asdict(),
    }
