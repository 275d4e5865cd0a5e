"""`score`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from keras_lss.errors import InputError
from keras_lss.opening import ModelSource, Opened
from keras_lss.runtime import progress
from keras_lss.runtime.files import check_output_file
from keras_lss.runtime.shipped import DEFAULT_MODEL, find_model
from keras_lss.scoring.rows import COLUMNS, Row, row_of, row_writer
from keras_lss.scoring.scores import Score, Solve, attempts, summarise
from keras_lss.spec import Consent
from keras_lss.tasks.base import Attempt, Dataset


class _Examples(NamedTuple):
    title: str
    total: int
    examples: Iterable[Any]
    labels: dict[str, Any]


def score(
    model: ModelSource = DEFAULT_MODEL,
    sizes: int | Sequence[int] | None = None,
    count: int = 256,
    *,
    data: Any = (),
    shape: str = "random",
    depth: int | None = None,
    leaves: int | None = None,
    seed: int = 0,
    max_iterations: int | None = None,
    iterations: int | str | None = None,
    sharpness: float | None = None,
    csv: str | Path | None = None,
    allow_import: Consent = None,
    on_score: Callable[[Score], object] | None = None,
    give_up: bool = False,
    **reading: Any,
) -> list[Score]:
    """One result for each of `sizes`, and then for each file of `data`, as `keras-lss eval` gives.

    For a task on arrays, `data` may be a pair `(x, y)`. `reading` is for the task's reader, such
    as a maze's `scenarios`. `iterations`, a number or "depth+2", is a diagnostic that ignores
    the stopping rule. `on_score` is called with each result as it arrives. With `give_up`, the
    results end with the first in which no example stops by itself.
    """
    opened = Opened(model, allow_import, sharpness)
    arrays = as_arrays(data)
    files = [] if arrays else list(map(Path, [data] if isinstance(data, str | PathLike) else data))
    if reading and not files:
        raise InputError(f"{min(reading)} is no option of score, unless data names a file")
    if csv:
        stored = find_model(model) if isinstance(model, str | PathLike) else None
        scenarios = Path(reading["scenarios"]) if "scenarios" in reading else None
        check_output_file("--csv", Path(csv), *files, stored, scenarios)
    if sizes is None:
        table = opened.spec.task_table
        sizes = () if files or arrays else table.usual.get("eval", [table.size])
    drawn = opened.spec.task.how_drawn(shape, depth, leaves) | {"seed": seed}
    sets = [_generated(opened, size, count, drawn) for size in whole_numbers(sizes, count)]
    sets += [_from_file(opened, file, reading) for file in files]
    if arrays:
        given = list(opened.spec.task.paired(*arrays))
        sets.append(_Examples("scoring", len(given), given, {}))

    solve = _solver(opened, iterations, max_iterations)
    marks = {} if iterations is None else {"diagnostic": f"iterations={iterations}"}
    scores = []
    with row_writer(Path(csv), (*COLUMNS, *marks)) if csv else nullcontext() as write:
        for title, total, examples, labels in sets:
            with progress.shown(title, total):
                marked = attempts(solve, examples, opened.spec.task)
                written = _written(marked, write, marks, opened) if write else marked
                scores.append(summarise(written, **labels, **marks, sharpness=sharpness))
            if on_score:
                on_score(scores[-1])
            if give_up and not scores[-1].converged:
                break
    return scores


def whole_numbers(sizes: Any, count: Any) -> list[int]:
    listed = list(sizes) if isinstance(sizes, Iterable) else [sizes]
    if not all(isinstance(number, Integral) for number in (*listed, count)) or count < 1:
        raise InputError(f"sizes and count take whole numbers from 1, not {sizes!r} and {count!r}")
    return [int(number) for number in listed]


def as_arrays(data: Any) -> tuple[Any, Any] | None:
    """The arguments of the task's `paired`, unless `data` names files."""
    if isinstance(data, Dataset):
        return data.as_pair()
    if isinstance(data, str | PathLike) or all(isinstance(d, str | PathLike) for d in data):
        return None
    if not (isinstance(data, tuple | list) and len(data) == 2):
        raise InputError("data takes files, or a pair of arrays, (x, y)")
    return data[0], data[1]


def _generated(opened: Opened, size: int, count: int, drawn: dict[str, Any]) -> _Examples:
    examples = opened.spec.task.generate(size, count, **drawn)
    opened.spec.check_size(size)
    opened.warn_if_slow(size)
    return _Examples(f"size {size:,}", count, examples, drawn)


def _from_file(opened: Opened, file: Path, flags: dict[str, Any]) -> _Examples:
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


def _solver(opened: Opened, iterations: Any, cap: int | None) -> Solve:
    if iterations is None:
        return partial(opened.solver.solve_many, max_iterations=cap)
    if iterations != "depth+2" and not (isinstance(iterations, int) and 0 < iterations < 10**9):
        raise InputError(f"--iterations takes a number from 1, or depth+2, not {iterations!r}")
    if cap:
        raise InputError("--iterations and --max-iterations exclude each other")
    if iterations == "depth+2" and not opened.spec.task.has_depths:
        raise InputError("--iterations depth+2 needs a model of circuits, whose nodes have depths")
    solver = opened.latent("--iterations")
    from keras_lss.scoring.set_iterations import solve_for

    return partial(solve_for, solver, iterations)


def _written(
    marked: Iterator[Attempt], write: Callable[[Row], None], marks: Row, opened: Opened
) -> Iterator[Attempt]:
    for number, attempt in enumerate(marked, 1):
        write(row_of(number, attempt, opened.spec.task) | marks)
        yield attempt
