"""`score`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from keras_lss.api.opening import ModelSource, Opened
from keras_lss.circuits.generator import LEAVES, Shape
from keras_lss.core.spec import Consent
from keras_lss.errors import InputError
from keras_lss.runtime import progress
from keras_lss.runtime.files import check_output_file
from keras_lss.runtime.shipped import DEFAULT_MODEL
from keras_lss.scoring.rows import COLUMNS, Row, row_of, row_writer
from keras_lss.scoring.scores import Answered, Attempt, Score, Solve, attempts, summarise

DEFAULT_SIZES = (32, 128)


class _Circuits(NamedTuple):
    title: str
    total: int
    circuits: Iterable[Any]
    labels: dict[str, Any]


def score(
    model: ModelSource = DEFAULT_MODEL,
    sizes: int | Sequence[int] | None = None,
    count: int = 256,
    *,
    data: str | Path | Sequence[str | Path] = (),
    shape: Shape = "random",
    depth: int | None = None,
    leaves: int | None = None,
    seed: int = 0,
    max_iterations: int | None = None,
    iterations: int | str | None = None,
    sharpness: float | None = None,
    csv: str | Path | None = None,
    allow_import: Consent = None,
    on_score: Callable[[Score], object] | None = None,
) -> list[Score]:
    """One result for each of `sizes`, and then for each file of `data`, as `keras-lss eval` gives.

    `iterations`, a number or "depth+2", is a diagnostic that ignores the stopping rule.
    `on_score` is called with each result as it arrives.
    """
    opened = Opened(model, allow_import, sharpness)
    files = [Path(file) for file in ([data] if isinstance(data, str | PathLike) else data)]
    if csv:
        check_output_file("--csv", Path(csv), *files)
    drawn = {"shape": shape, "depth": depth, "seed": seed}
    if sizes is None:
        sizes = () if files else DEFAULT_SIZES
    sets = [
        _generated(opened, nodes, count, drawn, leaves) for nodes in whole_numbers(sizes, count)
    ]
    sets += [_from_file(opened, file) for file in files]

    solve = _solver(opened, iterations, max_iterations)
    marks = {} if iterations is None else {"diagnostic": f"iterations={iterations}"}
    scores = []
    with row_writer(Path(csv), (*COLUMNS, *marks)) if csv else nullcontext() as write:
        for title, total, circuits, labels in sets:
            with progress.shown(title, total):
                marked = attempts(solve, circuits, opened.spec.operations.task)
                written = _written(marked, write, marks) if write else marked
                scores.append(summarise(written, **labels, **marks, sharpness=sharpness))
            if on_score:
                on_score(scores[-1])
    return scores


def whole_numbers(sizes: Any, count: Any) -> list[int]:
    listed = list(sizes) if isinstance(sizes, Iterable) else [sizes]
    if not all(isinstance(number, Integral) for number in (*listed, count)) or count < 1:
        raise InputError(f"sizes and count take whole numbers from 1, not {sizes!r} and {count!r}")
    return [int(number) for number in listed]


def _generated(
    opened: Opened, nodes: int, count: int, drawn: dict[str, Any], leaves: int | None
) -> _Circuits:
    task = opened.spec.operations.task
    circuits = task.generate(nodes, count, **drawn, leaves=LEAVES if leaves is None else leaves)
    opened.spec.check_size(nodes)
    opened.warn_if_slow(nodes)
    return _Circuits(f"{nodes:,} nodes", count, circuits, drawn | {"leaves": leaves})


def _from_file(opened: Opened, file: Path) -> _Circuits:
    """Check all of `file` now, and stream it later. A pipe reads only once, so it is kept."""
    task, kept, disputed, count = opened.spec.operations.task, [], [], 0
    with progress.shown(f"checking {file}", None):
        for record in opened.records(file):
            count += 1
            if not record.values.items() <= task.answers(record.circuit).items():
                disputed.append(record.place)
            if not file.is_file():
                kept.append(record)
            progress.advance(1)
    if disputed:
        progress.warn(
            f"{disputed[0]}: the values are not what the circuit gives in this model's "
            f"task ({len(disputed)} such circuits); scoring against the file's values"
        )
    answered: Iterator[Answered] = (
        (circuit, task.answers(circuit) | values)
        for circuit, values, _ in kept or opened.records(file)
    )
    return _Circuits(str(file), count, answered, {"file": str(file)})


def _solver(opened: Opened, iterations: Any, cap: int | None) -> Solve:
    if iterations is None:
        return partial(opened.solver.solve_many, max_iterations=cap)
    if iterations != "depth+2" and not (isinstance(iterations, int) and 0 < iterations < 10**9):
        raise InputError(f"--iterations takes a number from 1, or depth+2, not {iterations!r}")
    if cap:
        raise InputError("--iterations and --max-iterations exclude each other")
    solver = opened.latent("--iterations")
    from keras_lss.scoring.set_iterations import solve_for

    return partial(solve_for, solver, iterations)


def _written(
    marked: Iterator[Attempt], write: Callable[[Row], None], marks: Row
) -> Iterator[Attempt]:
    for number, attempt in enumerate(marked, 1):
        write(row_of(number, attempt) | marks)
        yield attempt
