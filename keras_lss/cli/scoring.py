"""`eval` and `verify`."""

import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from keras_lss.cli import options
from keras_lss.cli.circuits import read_for_model
from keras_lss.cli.startup import load_latent_model, load_model
from keras_lss.cli.tables import print_scores
from keras_lss.errors import InputError
from keras_lss.shipped import DEFAULT_MODEL, find_model

if TYPE_CHECKING:
    from keras_lss.evaluation.rows import Row
    from keras_lss.evaluation.scores import Answered, Attempt, Solve


def evaluate(
    model: options.Model = DEFAULT_MODEL,
    sizes: Annotated[
        str | None, typer.Option(help="Node counts to generate.  [default: 32,128, without --data]")
    ] = None,
    count: Annotated[int, typer.Option(min=1, help="Circuits of each size.")] = 256,
    data: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Score this file; repeatable.")
    ] = None,
    shape: options.Shape = options.ShapeName.random,
    depth: options.Depth = None,
    seed: options.Seed = 0,
    max_iterations: options.MaxIterations = None,
    iterations: Annotated[
        str | None,
        typer.Option(metavar="K|depth+2", help="A diagnostic: ignore the model's stopping rule."),
    ] = None,
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a row for each circuit.")
    ] = None,
    as_json: options.Json = False,
    allow_import: options.AllowImport = None,
) -> None:
    """Score a model on seeded or given circuits."""
    from keras_lss.evaluation.rows import row_writer
    from keras_lss.evaluation.scores import attempts, score
    from keras_lss.models.spec import read_spec

    spec = read_spec(find_model(model))
    if csv:
        options.check_output_file("--csv", csv, *data or [])
    label: dict[str, Any] = {"shape": shape.value, "depth": depth, "seed": seed}
    generated = [] if data and sizes is None else options.integers("--sizes", sizes or "32,128")
    sets: list[tuple[dict[str, Any], Any]] = [
        (label, spec.circuits(nodes, count, **label)) for nodes in generated
    ]
    sets += [({"file": str(file)}, _answered(file, model)) for file in data or []]

    if iterations is None:
        solve: Solve = partial(
            load_model(model, allow_import).solve_many, max_iterations=max_iterations
        )
    else:
        solve = _diagnostic(model, allow_import, iterations, max_iterations)
        sets = [(label | {"diagnostic": f"iterations={iterations}"}, c) for label, c in sets]

    with row_writer(csv) if csv else nullcontext() as write:
        scores = (score(_written(attempts(solve, c), write)) | label for label, c in sets)
        if as_json:
            for row in scores:
                print(json.dumps(row), flush=True)
        else:
            if iterations:
                print(f"diagnostic: {iterations} iterations, whatever the model's stopping rule")
            print_scores(scores)


def _diagnostic(model: str, allow_import: str | None, iterations: str, cap: int | None) -> "Solve":
    if not re.fullmatch(r"depth\+2|[1-9][0-9]{0,8}", iterations):
        raise InputError(f"--iterations takes a number from 1, or depth+2, not {iterations!r}")
    if cap:
        raise InputError("--iterations and --max-iterations exclude each other")
    solver = load_latent_model(model, allow_import, "--iterations")
    from keras_lss.evaluation.set_iterations import solve_for

    return partial(solve_for, solver, int(iterations) if iterations.isdigit() else "depth+2")


def _written(
    marked: Iterator["Attempt"], write: "Callable[[Row], None] | None"
) -> Iterator["Attempt"]:
    from keras_lss.evaluation.rows import row_of

    for number, attempt in enumerate(marked, 1):
        if write:
            write(row_of(number, attempt))
        yield attempt


def _answered(file: Path, model: str) -> Iterator["Answered"]:
    """Check all of `file` now, and stream it later. A pipe reads only once, so it is kept."""
    from keras_lss.evaluation.scores import exact_answers

    kept, disputed = [], []
    rereadable = file.is_file()
    for record in read_for_model(file, model):
        if not record.values.items() <= exact_answers(record.circuit).items():
            disputed.append(record.place)
        if not rereadable:
            kept.append(record)
    if disputed:
        print(
            f"warning: {disputed[0]}: the values are not what the circuit gives at this model's "
            f"modulus ({len(disputed)} such circuits); scoring against the file's values",
            file=sys.stderr,
        )
    records = read_for_model(file, model) if rereadable else kept
    return ((circuit, exact_answers(circuit) | values) for circuit, values, _ in records)


def verify(
    model: options.Model = DEFAULT_MODEL,
    seed: Annotated[int, typer.Option(min=0, help="Draws the names and own values.")] = 0,
    as_json: options.Json = False,
    allow_import: options.AllowImport = None,
) -> None:
    """Check one step on every combination of operators and values.

    No errors means that the arithmetic was right in every case, each under one draw of
    names. It does not prove that attention finds the operands in every circuit.
    """
    solver = load_latent_model(model, allow_import, "verify")
    from keras_lss.evaluation.verify import verify as run

    report = run(solver, seed)
    if as_json:
        print(json.dumps(report))
        return
    for wrong in report["wrong"]:
        shown = {key: "empty" if value is None else value for key, value in wrong.items()}
        print("{case}: expected {expected}, found {found} (own value {own})".format(**shown))
    for name, group in [*report["groups"].items(), ("total", report)]:
        print(f"{name:<9}{group['cases']:>10,} cases{group['errors']:>9,} errors")
