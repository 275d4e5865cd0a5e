"""Scores as a table for the terminal."""

from collections.abc import Mapping
from typing import Any

_ROW = "{:>6}  {:>8}  {:>6}  {:>8}  {:>15}  {:>11}  {:>10}"


class ScoreTable:
    """Prints each row as it comes, and the headings before the first."""

    def __init__(self, task_table: Any, note: str | None = None) -> None:
        from keras_lss.recipe.tasks import task_class
        from keras_lss.tasks.base import BaseTask

        task = task_class(task_table.kind) or BaseTask
        size = "nodes" if task.unit == "nodes" else "size"
        middle = ("solved", "accuracy", "95% interval")
        headings = (size, f"{task.noun}s", *middle, f"{task.unit} right", "iterations")
        self._unprinted = [*([note] if note else []), _ROW.format(*headings)]

    def add(self, score: Mapping[str, Any]) -> None:
        print(*self._unprinted, _ROW.format(*_cells(score)), sep="\n", flush=True)
        self._unprinted = []


def _cells(score: Mapping[str, Any]) -> tuple[object, ...]:
    low, high = score["interval"]
    return (
        score["nodes"],
        score["circuits"],
        score["solved"],
        f"{score['accuracy']:.2%}",
        f"{low:.2%}-{high:.2%}",
        f"{score['node_accuracy']:.3%}",
        f"{score['mean_iterations']:.1f}",
    )
