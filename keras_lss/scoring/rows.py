"""Scores as CSV, a row for each circuit."""

import csv
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from keras_lss.errors import located, refuse_newer, refusing
from keras_lss.runtime.escaping import spreadsheet_text
from keras_lss.runtime.files import open_text, replacing
from keras_lss.tasks.base import Attempt, BaseTask

FORMAT = 1

_INTEGERS = ("nodes", "circuit", "depth", "solved", "converged", "iterations", "format")
_BY_DEPTH = ("nodes_by_depth", "right_by_depth")
COLUMNS = (*_INTEGERS[:-1], "first_wrong_node", "first_wrong_depth", *_BY_DEPTH, "format")

Row = dict[str, Any]


def row_of(number: int, attempt: Attempt, task: BaseTask) -> Row:
    """The first wrong node is the shallowest, so none of its named operands is wrong."""
    (names, depth), right = task.places(attempt.example), attempt.right
    first = min(np.flatnonzero(~right), key=depth.__getitem__, default=None)
    return {
        "nodes": attempt.size,
        "circuit": number,
        "depth": depth.max(initial=0),
        "solved": int(attempt.solved),
        "converged": int(attempt.solution.converged),
        "iterations": attempt.solution.iterations,
        "first_wrong_node": "" if first is None else spreadsheet_text(str(names[first])),
        "first_wrong_depth": "" if first is None else depth[first],
        "nodes_by_depth": np.bincount(depth).tolist(),
        "right_by_depth": np.bincount(depth, right).astype(int).tolist(),
        "format": FORMAT,
    }


@contextmanager
def row_writer(path: Path, columns: Iterable[str] = COLUMNS) -> Iterator[Callable[[Row], None]]:
    """The file takes its name only if the body succeeds."""
    with replacing(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(columns))
        writer.writeheader()
        yield lambda row: writer.writerow(row | {k: " ".join(map(str, row[k])) for k in _BY_DEPTH})


def read_rows(path: Path) -> list[Row]:
    damage = csv.Error, AttributeError, LookupError, TypeError, ValueError
    advice = "is damaged; delete it to score this run again"
    with located(path), open_text(path) as file, refusing(advice, *damage):
        rows = [
            row
            | {key: int(row[key]) for key in _INTEGERS}
            | {key: [int(n) for n in row[key].split()] for key in _BY_DEPTH}
            for row in csv.DictReader(file)
        ]
        refuse_newer(rows[0]["format"], FORMAT)
        return rows
