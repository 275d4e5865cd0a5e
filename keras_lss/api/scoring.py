"""`score`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import tee
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, cast

from numpy.typing import ArrayLike

from keras_lss.errors import InputError
from keras_lss.opening import ModelSource, Opened
from keras_lss.runtime import progress
from keras_lss.runtime.files import check_output_file
from keras_lss.runtime.shipped import DEFAULT_MODEL, find_model
from keras_lss.scoring.scores import COLUMNS, Row, Score, attempts, row_of, row_writer, summarise
from keras_lss.spec import Consent
from keras_lss.tasks.base import Attempt, BaseTask, Dataset, Ending, Solution

Arrays: TypeAlias = tuple[ArrayLike, ArrayLike]
Data: TypeAlias = str | Path | Sequence[str | Path] | Arrays | Dataset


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

    Example:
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

    naming: dict[str, Any] = {} if names_seed is None else {"names_seed": names_seed}
    marks = {} if iterations is None else {"diagnostic": f"iterations={iterations}"}
    if iterations is None:
        solve = partial(opened.solver.solve_many, max_iterations=max_iterations, **naming)
    elif max_iterations or naming:
        raise InputError("--iterations excludes --max-iterations and --names-seed")
    else:
        solve = partial(_solve_for, opened, _checked_iterations(iterations, opened))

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


def draw(task: BaseTask, size: int, count: int, **how: Any) -> Iterator[object]:
    """As `task.generate`, but it refuses a number of leaves that the other options overrule."""
    if wanted := how.get("leaves"):
        found = (next(task.generate(size, 1, **how)).literals >= 0).sum()
        if found != wanted:
            raise InputError(
                f"--leaves {wanted} cannot be met: a circuit of {size:,} nodes, with this shape "
                f"and depth, has {found:,}"
            )
    return task.generate(size, count, **how)


def _drawn(opened: Opened, size: int, count: int, how: dict[str, object]) -> _Examples:
    examples = draw(opened.spec.task, size, count, **how)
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


def _checked_iterations(iterations: int | str, opened: Opened) -> int | None:
    """`None` stands for the true depth + 2."""
    if iterations == "depth+2" and not opened.spec.task.has_depths:
        raise InputError("--iterations depth+2 needs a model of circuits, whose nodes have depths")
    if iterations != "depth+2" and not (isinstance(iterations, int) and 0 < iterations < 10**9):
        raise InputError(f"--iterations takes a number from 1, or depth+2, not {iterations!r}")
    opened.latent("--iterations")
    return iterations if isinstance(iterations, int) else None


def _solve_for(
    opened: Opened, iterations: int | None, given: Iterable[object]
) -> Iterator[Solution]:
    """Run a set number of iterations, as the authors' evaluator does.

    The stopping rule plays no part: a solution counts as converged if no node is empty.
    """
    from keras_lss.rollout import Rollout

    model, (originals, examples) = opened.latent("--iterations"), tee(given)
    for batch in model.equal_batches(examples):
        counts = [iterations or model.task.depth(circuit) + 2 for circuit in batch]
        rollout, endings = Rollout.of(model, batch), {}
        for step in rollout.steps(max(counts)):
            for row in (row for row, count in enumerate(counts) if count == step.number):
                endings[row] = Ending(rollout.values[row], step.number, stopped=True)
            progress.advance(len(batch) / max(counts))
        for row, as_read in enumerate(batch):
            yield model.task.solution_of(model.spec.example(next(originals)), as_read, endings[row])
