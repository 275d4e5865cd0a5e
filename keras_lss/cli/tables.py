"""Scores as a table for the terminal."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

_HEADINGS = ("nodes", "circuits", "solved", "accuracy", "95% interval", "nodes right", "iterations")
_ROW = "{:>6}  {:>8}  {:>6}  {:>8}  {:>15}  {:>11}  {:>10}"


def print_scores(scores: Iterable[Mapping[str, Any]]) -> None:
    for cells in chain([_HEADINGS], map(_cells, scores)):
        print(_ROW.format(*cells), flush=True)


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
