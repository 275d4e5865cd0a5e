"""`fault_recovery` and `state_drift` on drawn circuits, as the figures that `stress` prints."""

from collections.abc import Mapping
from typing import Any

from keras_lss.core.latent_solver import LatentSolver
from keras_lss.interpret.drift import Drift, state_drift
from keras_lss.interpret.repair import Outcome, fault_recovery
from keras_lss.runtime import progress
from keras_lss.scoring.scores import wilson_interval

Row = dict[str, Any]

_LINE = "{:<13} {:>8} {:>9} {:>8} {:>16} {:>17}"


def stress_rows(
    model: LatentSolver,
    nodes: int,
    count: int,
    drift: tuple[int, int],
    seed: int,
    max_iterations: int | None,
) -> tuple[list[Row], Row]:
    """A row for each kind of fault, and one for `drift`: a count of circuits and of iterations."""
    with progress.shown("faults", count):
        circuits = model.task.generate(nodes, count, seed=seed)
        outcomes = fault_recovery(model, circuits, seed=seed, max_iterations=max_iterations)
    with progress.shown("drift", drift[0]):
        drifted = state_drift(model, model.task.generate(nodes, drift[0], seed=seed), drift[1])
    return recovery_rows(outcomes), drift_row(drifted, drift[0])


def recovery_rows(outcomes: Mapping[str, Outcome]) -> list[Row]:
    """Extra iterations are averaged over the circuits that both runs of a pair solve."""
    clean, rows = outcomes["clean"], []
    for fault, (solved, iterations) in outcomes.items():
        extra = (iterations - clean.iterations)[solved & clean.solved]
        rows.append(
            {
                "fault": fault,
                "circuits": len(solved),
                "recovered": int(solved.sum()),
                "share": float(solved.mean()),
                "interval": wilson_interval(int(solved.sum()), len(solved)),
                "extra_iterations": round(float(extra.mean()), 2) if len(extra) else None,
            }
        )
    return rows


def drift_row(drift: Drift, circuits: int) -> Row:
    return {
        "fault": "drift",
        "circuits": circuits,
        "iterations": drift.right.shape[1] - 1,
        "solved_at_stop": len(drift.right),
        "solved_throughout": int((drift.right == 1).all(axis=1).sum()),
        "distance": float(drift.distance[:, -1].mean()) if len(drift.right) else None,
    }


def stress_table(recoveries: list[Row], drift: Row) -> str:
    lines = [
        _LINE.format("fault", "circuits", "recovered", "share", "95% interval", "extra iterations")
    ]
    for row in recoveries:
        extra = "-" if row["extra_iterations"] is None else f"{row['extra_iterations']:+.1f}"
        interval = "{:.2%}-{:.2%}".format(*row["interval"])
        counts = (row["fault"], row["circuits"], row["recovered"])
        lines.append(_LINE.format(*counts, f"{row['share']:.2%}", interval, extra))
    summary = "drift: {solved_at_stop} of {circuits} circuits solved"
    if drift["solved_at_stop"]:
        summary += (
            "; {solved_throughout} stay so for {iterations} more iterations, "
            "and the state moves by {distance:.3f} of its norm"
        )
    return "\n".join([*lines, summary.format(**drift)])
