"""`score`: how many examples a model solves, in all and as a CSV row for each."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass
from functools import partial
from itertools import tee
from numbers import Integral
from os import PathLike
from pathlib import Path
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from keras_lss.errors import InputError, located, refuse_newer, refusing
from keras_lss.recipe.table import Keys
from keras_lss.runtime import progress
from keras_lss.runtime.files import check_output_file, open_text, replacing, spreadsheet_text
from keras_lss.runtime.shipped import DEFAULT_MODEL, find_model
from keras_lss.storage import Consent, ModelSource, Opened
from keras_lss.tasks.base import Attempt, BaseTask, Dataset, Ending, Solution

if TYPE_CHECKING:
    from keras_lss.model import LatentSolver

FORMAT = 1

_INTEGERS = ("nodes", "circuit", "depth", "solved", "converged", "iterations")
_BY_DEPTH = ("nodes_by_depth", "right_by_depth")
COLUMNS = (*_INTEGERS, "first_wrong_node", "first_wrong_depth", *_BY_DEPTH, "format", "all_factors")

Solve = Callable[[Iterable[object]], Iterator[Solution]]
Row = Keys  # By the names in `COLUMNS`.
Arrays: TypeAlias = tuple[ArrayLike, ArrayLike]
Data: TypeAlias = str | Path | Sequence[str | Path] | Arrays | Dataset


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

    def as_dict(self) -> Keys:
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
    right = getattr(attempt.solution, "factors_right", None)  # Only a model of tokens has it.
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


def read_rows(path: Path, count: int) -> list[Row]:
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
        if len(rows) != count:
            raise InputError(advice)
        return rows


class _Examples(NamedTuple):
    title: str
    total: int
    examples: Iterable[object]
    labels: dict[str, object]


def score(
    model: ModelSource = DEFAULT_MODEL,
    sizes: int | Sequence[int] | None = None,
    count: int = 256,
    *,
    data: Data = (),
    shape: str = "random",
    depth: int | None = None,
    leaves: int | None = None,
    seed: int = 0,
    names_seed: int | None = None,
    max_iterations: int | None = None,
    iterations: int | str | None = None,
    sharpness: float | None = None,
    csv: str | Path | None = None,
    allow_import: Consent = None,
    on_score: Callable[[Score], object] | None = None,
    **reading: object,
) -> list[Score]:
    """Score a model on seeded or given examples, as `keras-lss eval` does.

    Args:
        model: A model, a shipped model's name, a run folder or a `.keras` file.
        sizes: The sizes to draw examples of. Without `data`, the task has a default.
        count: How many examples to draw of each size.
        data: One or more files of examples, or a pair of arrays `(x, y)`.
        shape: The shape of the circuits or graphs that are drawn.
        depth: Makes every circuit exactly this deep.
        leaves: The number of leaves in each circuit.
        seed: The same seed draws the same examples.
        names_seed: For a model of tokens, draws random names. By default equation i gets name i.
        max_iterations: An example is given up after this many.
        iterations: A diagnostic that ignores the stopping rule: a number, or `"depth+2"`.
        sharpness: A factor on attention logits, in place of the model's own.
        csv: A file that gets a row for each example.
        allow_import: The import paths of the parts that the model may import.
        on_score: Is called with each result as it arrives.
        **reading: Options of the task's reader, such as a maze's `scenarios`.

    Returns:
        A `Score` for each size, and then one for each file.

    Examples:
        >>> [result.solved for result in keras_lss.score("ds_ec", sizes=[32, 64], count=8)]
        [8, 8]
    """
    opened = Opened(model, allow_import, sharpness)
    task, table, (files, arrays) = opened.spec.task, opened.spec.task_table, split_data(data)
    reading = {key: value for key, value in reading.items() if value is not None}
    if reading and not files:
        raise InputError(f"{min(reading)} is no option of score, unless data names a file")
    if csv:
        stored = find_model(model) if isinstance(model, str | PathLike) else None
        scenarios = Path(str(reading["scenarios"])) if "scenarios" in reading else None
        check_output_file("--csv", Path(csv), *files, stored, scenarios)
    if sizes is None:
        sizes = () if files or arrays else table.usual.get("eval", [table.size])
    how = task.how_drawn(shape, depth, leaves) | {"seed": seed}
    sets = [_drawn(opened, size, count, how) for size in whole_numbers(sizes, count)]
    if not sets and (shape, depth, leaves) != ("random", None, None):
        raise InputError("--shape, --depth and --leaves have no effect on --data; add --sizes")
    sets += [_from_file(opened, file, reading) for file in files]
    if arrays:
        given = list(task.paired(*arrays))
        sets.append(_Examples("scoring", len(given), given, {}))

    naming: Keys = {} if names_seed is None else {"names_seed": names_seed}
    marks = {} if iterations is None else {"diagnostic": f"iterations={iterations}"}
    if iterations is None:
        solve = partial(opened.solver.solve_many, max_iterations=max_iterations, **naming)
    elif max_iterations or naming:
        raise InputError("--iterations excludes --max-iterations and --names-seed")
    elif iterations == "depth+2" and not task.has_depths:
        raise InputError("--iterations depth+2 needs a model of circuits, whose nodes have depths")
    elif iterations == "depth+2" or (isinstance(iterations, int) and 0 < iterations < 10**9):
        solve = partial(_solve_for, opened.latent("--iterations"), iterations)
    else:
        raise InputError(f"--iterations takes a number from 1, or depth+2, not {iterations!r}")

    def written(marked: Iterator[Attempt], write: Callable[[Row], None]) -> Iterator[Attempt]:
        for number, attempt in enumerate(marked, 1):
            write(row_of(number, attempt, task) | marks)
            yield attempt

    scores = []
    with row_writer(Path(csv), (*COLUMNS, *marks)) if csv else nullcontext() as write:
        for title, total, examples, labels in sets:
            with progress.shown(title, total):
                marked = attempts(solve, examples, task)
                marked = written(marked, write) if write else marked
                scores.append(summarise(marked, **labels, **marks, **naming, sharpness=sharpness))
            if on_score:
                on_score(scores[-1])
    return scores


def whole_numbers(sizes: int | Iterable[int], count: int) -> list[int]:
    listed = list(sizes) if isinstance(sizes, Iterable) else [sizes]
    if not all(isinstance(number, Integral) for number in (*listed, count)) or count < 1:
        raise InputError(f"sizes and count take whole numbers from 1, not {sizes!r} and {count!r}")
    return [int(number) for number in listed]


def split_data(data: Data) -> tuple[list[Path], Arrays | None]:
    """The files that `data` names, or else the arguments of the task's `paired`."""
    if isinstance(data, Dataset):
        return [], data.as_pair()
    listed = [data] if isinstance(data, str | PathLike) else list(data)
    if len(files := [Path(d) for d in listed if isinstance(d, str | PathLike)]) == len(listed):
        return files, None
    if not (isinstance(data, tuple | list) and len(data) == 2):
        raise InputError("data takes files, or a pair of arrays, (x, y)")
    return [], cast(Arrays, tuple(data))


def _drawn(opened: Opened, size: int, count: int, how: Keys) -> _Examples:
    examples = opened.spec.task.generate(size, count, **how)
    opened.spec.check_size(size)
    opened.warn_if_slow(size)
    return _Examples(f"size {size:,}", count, examples, how)


def _from_file(opened: Opened, file: Path, flags: dict[str, object]) -> _Examples:
    """Check all of `file` now, and stream it later. A pipe reads only once, so it is kept."""
    kept, disputed, count = [], [], 0
    with progress.shown(f"checking {file}", None):
        for record in opened.records(file, **flags):
            count += 1
            if opened.spec.task.disputes(record):
                disputed.append(record.place)
            if not file.is_file():
                kept.append(record)
            progress.advance(1)
    if disputed:
        progress.warn(
            f"{disputed[0]}: the values are not what the circuit gives in this model's "
            f"task ({len(disputed)} such circuits); scoring against the file's values"
        )
    return _Examples(str(file), count, kept or opened.records(file, **flags), {"file": str(file)})


def _solve_for(
    model: "LatentSolver", iterations: int | str, given: Iterable[object]
) -> Iterator[Solution]:
    """Run a set number of iterations, as the authors' evaluator does.

    The stopping rule plays no part: a solution counts as converged if no node is empty.
    """
    from keras_lss.rollout import Rollout

    originals, examples = tee(given)
    for batch in model.equal_batches(examples):
        counts = [
            model.task.depth(c) + 2 if iterations == "depth+2" else int(iterations) for c in batch
        ]
        rollout, endings = Rollout.of(model, batch), {}
        for step in rollout.steps(max(counts)):
            for row in (row for row, count in enumerate(counts) if count == step.number):
                endings[row] = Ending(rollout.values[row], step.number, stopped=True)
            progress.advance(len(batch) / max(counts))
        for row, as_read in enumerate(batch):
            yield model.task.solution_of(model.spec.example(next(originals)), as_read, endings[row])
