"""`eval` and `verify`."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from keras_lss.cli import options
from keras_lss.cli.circuits import read_for_model
from keras_lss.cli.startup import load_model
from keras_lss.cli.tables import print_scores
from keras_lss.errors import InputError
from keras_lss.shipped import DEFAULT_MODEL, find_model

if TYPE_CHECKING:
    from keras_lss.evaluation.scores import Answered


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
    as_json: options.Json = False,
) -> None:
    """Score a model on seeded or given circuits."""
    from keras_lss.evaluation.scores import score
    from keras_lss.models.spec import read_spec

    spec = read_spec(find_model(model))
    label: dict[str, Any] = {"shape": shape.value, "depth": depth, "seed": seed}
    sets: list[tuple[dict[str, Any], Any]] = [
        (label, spec.circuits(nodes, count, **label))
        for nodes in ([] if data and sizes is None else _parse_sizes(sizes or "32,128"))
    ]
    sets += [({"file": str(file)}, _answered(file, model)) for file in data or []]

    solver = load_model(model)
    scores = (score(solver, circuits, max_iterations) | label for label, circuits in sets)
    if as_json:
        for row in scores:
            print(json.dumps(row), flush=True)
    else:
        print_scores(scores)


def _parse_sizes(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"--sizes takes node counts such as 32,128, not {text!r}") from None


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
) -> None:
    """Check one step on every combination of operators and values.

    No errors means that the arithmetic was right in every case, each under one draw of
    names. It does not prove that attention finds the operands in every circuit.
    """
    solver = load_model(model)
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
