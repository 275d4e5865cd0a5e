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
        self._headings = "\n".join(filter(None, (note, _ROW.format(*headings))))

    def add(self, score: Mapping[str, Any]) -> None:
        strict = "all_factors" in score
        if self._headings:
            print(self._headings + "  all factors" * strict)
            self._headings = ""
        counts = (score[key] for key in ("nodes", "circuits", "solved"))
        shares = f"{score['accuracy']:.2%}", "{:.2%}-{:.2%}".format(*score["interval"])
        means = f"{score['node_accuracy']:.3%}", f"{score['mean_iterations']:.1f}"
        last = f"{score['all_factors']:>13}" if strict else ""
        print(_ROW.format(*counts, *shares, *means) + last, flush=True)
