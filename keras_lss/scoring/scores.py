"""How many examples a model solves: in all, and as a CSV row for each."""

import csv
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import tee
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np

from keras_lss.errors import InputError, located, refuse_newer, refusing
from keras_lss.runtime import progress
from keras_lss.runtime.escaping import spreadsheet_text
from keras_lss.runtime.files import open_text, replacing
from keras_lss.tasks.base import Attempt, BaseTask, Solution

FORMAT = 1

_INTEGERS = ("nodes", "circuit", "depth", "solved", "converged", "iterations")
_BY_DEPTH = ("nodes_by_depth", "right_by_depth")
COLUMNS = (*_INTEGERS, "first_wrong_node", "first_wrong_depth", *_BY_DEPTH, "format", "all_factors")

Solve = Callable[[Iterable[object]], Iterator[Solution]]
Row = dict[str, Any]


@dataclass(frozen=True)
class Score:
    """How a model did on one set of examples. The attributes are the keys of `eval --json`.

    Attributes:
        nodes: The largest size: a circuit's nodes, a length, or a grid's longer side.
        circuits: The number of examples.
        solved: On how many the model stopped by itself with every answer right.
        interval: The 95% Wilson interval of `accuracy`, which is the share solved.
        node_accuracy: The share of single answers that are right.
        all_factors: For a model of tokens, how many are solved by the authors' stricter score,
            which wants all four factors of every token right. The attributes after it say which
            examples were scored, and how.
    """

    nodes: int
    circuits: int
    solved: int
    accuracy: float
    interval: tuple[float, float]
    node_accuracy: float
    converged: int
    mean_iterations: float
    max_iterations: int
    all_factors: int | None = None
    shape: str | None = None
    depth: int | None = None
    seed: int | None = None
    leaves: int | None = None
    file: str | None = None
    sharpness: float | None = None
    names_seed: int | None = None
    diagnostic: str | None = None

    def as_dict(self) -> dict[str, Any]:
        """Without the keys that do not apply."""
        fields = asdict(self).items()
        return {k: v for k, v in fields if v is not None or (k == "depth" and self.shape)}


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% Wilson score interval. SciPy has it, but `scipy.stats` takes a second to import."""
    z = NormalDist().inv_cdf(0.975)
    centre = successes + z**2 / 2
    spread = z * (successes * (trials - successes) / trials + z**2 / 4) ** 0.5
    low, high = ((centre + side * spread) / (trials + z**2) for side in (-1, 1))
    return round(abs(low), 6), round(high, 6)


def attempts(solve: Solve, examples: Iterable[object], task: BaseTask) -> Iterator[Attempt]:
    """Solve a stream of examples, and mark each. One with nothing to score is never solved."""
    asked, marked = tee(examples)
    for solution in solve(asked):
        attempt = task.mark(next(marked), solution)
        yield attempt if attempt.right.size else attempt._replace(solved=False)


def _all_factors(attempt: Attempt) -> int | None:
    right = getattr(attempt.solution, "factors_right", None)
    return None if right is None else int(attempt.solved and right)


def summarise(marked: Iterable[Attempt], **labels: Any) -> Score:
    """`labels` are the attributes of the `Score` that say what was scored."""
    facts = [
        (
            *(attempt.size, attempt.solved, attempt.solution.converged),
            *(attempt.solution.iterations, attempt.right.size, attempt.right.sum()),
            _all_factors(attempt),
        )
        for attempt in marked
    ]
    if not (count := len(facts)):
        raise InputError("there is no example to score")
    sizes, solved, converged, iterations, answers, right, strict = zip(*facts, strict=True)
    if unscored := answers.count(0):
        progress.warn(f"{unscored:,} of {count:,} examples have no answer to score, so they fail")
    return Score(
        nodes=max(sizes),
        circuits=count,
        solved=(total := int(sum(solved))),
        accuracy=total / count,
        interval=wilson_interval(total, count),
        node_accuracy=int(sum(right)) / max(sum(answers), 1),
        converged=int(sum(converged)),
        mean_iterations=round(sum(iterations) / count, 2),
        max_iterations=max(iterations),
        all_factors=None if None in strict else sum(strict),
        **labels,
    )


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
        "all_factors": _all_factors(attempt),
    }


@contextmanager
def row_writer(path: Path, columns: Iterable[str] = COLUMNS) -> Iterator[Callable[[Row], None]]:
    """The file takes its name only if the body succeeds. A list is written with spaces."""
    with replacing(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(columns))
        writer.writeheader()
        yield lambda row: writer.writerow(
            {k: " ".join(map(str, v)) if isinstance(v, list) else v for k, v in row.items()}
        )


def read_rows(path: Path) -> list[Row]:
    damage = csv.Error, AttributeError, LookupError, TypeError, ValueError
    advice = "is damaged; delete it to score this run again"
    with located(path), open_text(path) as file, refusing(advice, *damage):
        rows: list[Row] = [
            row
            | {key: int(row[key]) for key in _INTEGERS}
            | {key: [int(n) for n in row[key].split()] for key in _BY_DEPTH}
            | {"all_factors": int(row["all_factors"]) if row["all_factors"] else None}
            for row in csv.DictReader(file)
        ]
        refuse_newer(int(rows[0]["format"]), FORMAT)
        return rows
