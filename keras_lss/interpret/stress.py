"""`fault_recovery` and `state_drift`, as the rows and the table that `stress` prints."""

from collections.abc import Mapping, Sequence
from typing import Any

from keras_lss.interpret.dynamics import Outcome, fault_recovery, state_drift
from keras_lss.model import LatentSolver
from keras_lss.runtime import progress
from keras_lss.scoring.scores import wilson_interval

Row = dict[str, Any]

_LINE = "{:<13} {:>8} {:>9} {:>8} {:>16} {:>17}"


def recovery_rows(
    model: LatentSolver, examples: Sequence[Any], seed: int, max_iterations: int | None
) -> list[Row]:
    with progress.shown("faults", len(examples)):
        outcomes = fault_recovery(model, examples, seed=seed, max_iterations=max_iterations)
    return [_recovery_row(fault, outcomes) for fault in outcomes]


def _recovery_row(fault: str, outcomes: Mapping[str, Outcome]) -> Row:
    """Extra iterations are averaged over the examples that both runs of a pair solve."""
    clean, (solved, iterations) = outcomes["clean"], outcomes[fault]
    extra = (iterations - clean.iterations)[solved & clean.solved]
    return {
        "fault": fault,
        "circuits": len(solved),
        "recovered": int(solved.sum()),
        "share": float(solved.mean()),
        "interval": wilson_interval(int(solved.sum()), len(solved)),
        "extra_iterations": round(float(extra.mean()), 2) if len(extra) else None,
    }


def drift_row(model: LatentSolver, examples: Sequence[Any], iterations: int) -> Row:
    with progress.shown("drift", len(examples)):
        distance, right = state_drift(model, examples, iterations)
    return {
        "fault": "drift",
        "circuits": len(examples),
        "iterations": iterations,
        "solved_at_stop": len(right),
        "solved_throughout": int((right == 1).all(axis=1).sum()),
        "distance": float(distance[:, -1].mean()) if len(right) else None,
    }


def stress_table(recoveries: list[Row], drift: Row, noun: str) -> str:
    headings = ("fault", f"{noun}s", "recovered", "share", "95% interval", "extra iterations")
    lines = [_LINE.format(*headings)]
    for row in recoveries:
        extra = "-" if row["extra_iterations"] is None else f"{row['extra_iterations']:+.1f}"
        interval = "{:.2%}-{:.2%}".format(*row["interval"])
        counts = (row["fault"], row["circuits"], row["recovered"])
        lines.append(_LINE.format(*counts, f"{row['share']:.2%}", interval, extra))
    summary = "drift: {solved_at_stop} of {circuits} {noun}s solved"
    if drift["solved_at_stop"]:
        summary += (
            "; {solved_throughout} stay so for {iterations} more iterations, "
            "and the state moves by {distance:.3f} of its norm"
        )
    return "\n".join([*lines, summary.format(**drift, noun=noun)])
