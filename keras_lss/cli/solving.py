"""`solve` and `generate`."""

import json
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from keras_lss.cli import options
from keras_lss.errors import InputError
from keras_lss.runtime.files import check_output_file, replacing
from keras_lss.runtime.limits import MAX_MODULUS, MAX_NODES
from keras_lss.runtime.shipped import DEFAULT_MODEL, find_model


def solve(
    file: Annotated[
        Path, typer.Argument(help="Examples of the model's task; - is standard input.")
    ],
    model: options.Model = DEFAULT_MODEL,
    max_iterations: options.MaxIterations = None,
    sharpness: options.Sharpness = None,
    start: options.Start = None,
    goal: options.Goal = None,
    scenarios: options.Scenarios = None,
    source: options.Source = None,
    columns: options.Columns = None,
    undirected: options.Undirected = False,
    answer_length: Annotated[
        int | None, typer.Option(min=1, help="If the model's training data did not settle it.")
    ] = None,
    image: Annotated[
        Path | None,
        typer.Option(metavar="FILE.png", help="Draw a grid here; a second goes to FILE-2.png."),
    ] = None,
    as_json: options.Json = False,
    allow_import: options.AllowImport = None,
) -> None:
    """Solve each circuit, maze, puzzle, graph or array in FILE.

    Exit status: 0 if all converged, 1 if some did not, 2 for bad input.
    """
    from keras_lss.opening import Opened
    from keras_lss.runtime import progress
    from keras_lss.runtime.pipes import in_groups

    opened, number, unconverged = Opened(model, allow_import, sharpness), 0, 0
    task: Any = opened.spec.task
    if image and not (hasattr(task, "pictured") and image.suffix.lower() == ".png"):
        raise InputError(f"--image {image}: takes a .png file, for a task on sequences or grids")
    if image:
        check_output_file("--image", image, file, scenarios, find_model(model))
    flags = {"start": start, "goal": goal, "scenarios": scenarios, "answer_length": answer_length}
    records = opened.records(
        file, source=source, columns=columns, undirected=undirected or None, **flags
    )
    for group in in_groups(_with_hint(records) if model == DEFAULT_MODEL else records, file):
        solutions = opened.solver.solve_many(group, max_iterations)
        with progress.shown("solving", len(group)):
            for record, solution in zip(group, solutions, strict=True):
                number, unconverged = number + 1, unconverged + (not solution.converged)
                if as_json:
                    print(json.dumps(solution.as_dict()), flush=True)
                else:
                    outcome = "converged" if solution.converged else "did not converge"
                    ending = f"{outcome} in {solution.iterations} iterations"
                    shown = [] if image else [task.shown(record, solution)]
                    print(f"# {task.noun} {number}: {ending}", *shown, sep="\n", flush=True)
                if problem := getattr(solution, "problem", None):
                    progress.say(f"{record.place}: {problem}")
                if image:
                    path = image.with_stem(f"{image.stem}-{number}") if number > 1 else image
                    _save_picture(task.pictured(record, solution), path)
    if unconverged:
        print(f"{unconverged} of {number} {task.noun}s did not converge", file=sys.stderr)
        raise typer.Exit(1)


def _with_hint(records: Iterator[Any]) -> Iterator[Any]:
    """A file whose very first circuit cannot be read may hold something else."""
    try:
        yield from islice(records, 1)
    except InputError as error:
        if "cannot be read" in str(error):
            raise
        raise InputError(f"{error} (a maze, a puzzle or a graph needs --model)") from None
    yield from records


def _save_picture(pixels: Any, path: Path) -> None:
    from PIL import Image

    with replacing(path) as scratch:
        Image.fromarray(pixels).save(scratch)


def generate(
    nodes: Annotated[
        int | None,
        typer.Option(
            "--nodes",
            "--size",
            min=1,
            max=MAX_NODES,
            help="A circuit's nodes, a length or a grid's side.",
        ),
    ] = None,
    count: Annotated[int, typer.Option(min=1, help="How many examples.")] = 1,
    shape: options.Shape = options.ShapeName.random,
    depth: options.Depth = None,
    leaves: options.Leaves = None,
    seed: options.Seed = 0,
    modulus: Annotated[
        int | None, typer.Option(min=2, max=MAX_MODULUS, help="Values are mod this.  [default: 23]")
    ] = None,
    operators: Annotated[
        str | None, typer.Option(help="Those to draw from.  [default: ADD,SUB,MUL]")
    ] = None,
    model: Annotated[str | None, options.model_option("Draw from this model's task.")] = None,
    recipe: Annotated[
        str | None,
        typer.Option(help="Draw from this recipe's task.", autocompletion=options.complete_recipe),
    ] = None,
    allow_import: options.AllowImport = None,
) -> None:
    """Print random examples as `solve` and `eval --data` read them: circuits as JSON Lines."""
    from keras_lss.runtime import progress

    if sum(map(bool, (model, recipe, modulus or operators))) > 1:
        raise InputError(
            "name the task once: by --model, by --recipe, or by --modulus and --operators"
        )
    table = _task_table(model, recipe, allow_import, modulus, operators)
    if not (size := nodes or table.usual.get("generate", table.size)):
        raise InputError(f"say how large the {table.task.noun}s are, with --nodes")
    drawn = table.task.generate(
        size, count, seed=seed, **table.task.how_drawn(shape.value, depth, leaves)
    )
    with progress.shown("generating", count):
        for example in drawn:
            print(table.task.to_text(example))
            progress.advance(1)


def _task_table(
    model: str | None,
    recipe: str | None,
    allow_import: list[str] | None,
    modulus: int | None,
    operators: str | None,
) -> Any:
    from keras_lss.recipe.loading import load_recipe
    from keras_lss.recipe.tasks import CircuitTable
    from keras_lss.spec import read_allowed_spec, read_spec
    from keras_lss.tasks.circuits.circuit import MODULUS, OPERATORS
    from keras_lss.tasks.circuits.generator import arithmetic_operators

    if model:  # Only the task is imported.
        allowed = [*(allow_import or ()), *read_spec(find_model(model)).architecture.imports]
        return read_allowed_spec(find_model(model), allowed).task_table
    if recipe:
        return load_recipe(recipe).task
    words = OPERATORS if operators is None else [w.strip().upper() for w in operators.split(",")]
    return CircuitTable(modulus=modulus or MODULUS, operators=arithmetic_operators(words))
