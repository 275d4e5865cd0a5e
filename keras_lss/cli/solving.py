"""`solve`, `simulate` and `generate`."""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from queue import Empty, Queue
from threading import Thread
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

import keras_lss
from keras_lss.cli import options
from keras_lss.errors import InputError
from keras_lss.runtime import progress
from keras_lss.runtime.files import STANDARD_INPUT, check_output_file, replacing
from keras_lss.runtime.machine import MAX_MODULUS, MAX_NODES
from keras_lss.runtime.shipped import BOOLEAN_MODEL, DEFAULT_MODEL, find_model, shipped_recipes

if TYPE_CHECKING:
    import numpy as np

_LARGEST_GROUP = 4_096
_PAUSE = 0.1  # In seconds.

Item = TypeVar("Item")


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
    """Solve each circuit, maze, puzzle, graph, array or line of text in FILE.

    Exit status: 0 if all converged, 1 if some did not, 2 for bad input.
    """
    from keras_lss.storage import Opened

    opened, number, unconverged = Opened(model, allow_import, sharpness), 0, 0
    task: Any = opened.spec.task
    if image and not (hasattr(task, "picture") and image.suffix.lower() == ".png"):
        raise InputError(f"--image {image}: takes a .png file, for a task on sequences or grids")
    inputs = file, scenarios, find_model(model)
    if image:
        check_output_file("--image", image, *inputs)
    flags: dict[str, object] = {"start": start, "goal": goal, "scenarios": scenarios}
    flags |= {"source": source, "columns": columns, "undirected": undirected}
    records = opened.records(file, answer_length=answer_length, **flags)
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
                if solution.problem:
                    progress.say(f"{record.place}: {solution.problem}")
                if image:
                    _save_picture(task.picture(record.x, solution.values), image, number, *inputs)
    if unconverged:
        print(f"{unconverged} of {number} {task.noun}s did not converge", file=sys.stderr)
        raise typer.Exit(1)


def in_groups(items: Iterator[Item], path: Path) -> Iterator[list[Item]]:
    """A file's examples are one group. From a pipe, a group ends where the input pauses."""
    if path != STANDARD_INPUT and path.is_file():
        yield list(items)
        return
    arrived: Queue[Item | Exception] = Queue(_LARGEST_GROUP)

    def read() -> None:
        try:
            while True:
                arrived.put(next(items))
        except Exception as ending:
            arrived.put(ending)

    Thread(target=read, daemon=True).start()
    group: list[Item] = []
    while True:
        with suppress(Empty):
            if isinstance(item := arrived.get(timeout=_PAUSE if group else None), Exception):
                break
            group.append(item)
            if len(group) < _LARGEST_GROUP:
                continue
        yield group
        group = []
    if not isinstance(item, StopIteration):
        raise item
    if group:
        yield group


def _with_hint(records: Iterator[Item]) -> Iterator[Item]:
    """A file whose very first circuit cannot be read may hold something else."""
    try:
        yield from islice(records, 1)
    except InputError as error:
        if "cannot be read" in str(error):
            raise
        raise InputError(f"{error} (a maze, a puzzle or a graph needs --model)") from None
    yield from records


def _save_picture(pixels: "np.ndarray", path: Path, number: int, *inputs: Path | None) -> None:
    """The user named only the first file. A later one is replaced only if it bears our mark."""
    from PIL import Image, PngImagePlugin

    (mark := PngImagePlugin.PngInfo()).add_text("Software", "keras-lss")
    if number > 1:
        check_output_file("--image", path := path.with_stem(f"{path.stem}-{number}"), *inputs)
        if path.is_file() and b"Software\0keras-lss" not in path.read_bytes():
            raise InputError(f"{path} was not written by keras-lss; choose another --image")
    with replacing(path) as scratch:
        Image.fromarray(pixels).save(scratch, pnginfo=mark)


def simulate(
    file: Annotated[
        Path, typer.Argument(help=".bench, BLIF, AIGER or Bristol Fashion, gzipped or not.")
    ],
    inputs: options.NetlistInputs = None,
    vectors: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A line of inputs for each run; - is standard input."),
    ] = None,
    model: options.Model = BOOLEAN_MODEL,
    max_iterations: options.MaxIterations = None,
    as_json: options.Json = False,
    allow_import: options.AllowImport = None,
) -> None:
    """Have the network work out every gate of a Boolean netlist, and print its outputs.

    Exit status: 0 if every run converged, 1 if not, 2 for bad input.
    """
    from keras_lss.tasks.circuits.netlists import format_value

    if vectors and inputs:
        raise InputError("give the inputs once: by --input, or by --vectors")
    if vectors == file:
        raise InputError("the netlist and --vectors must be two different files")
    given = vectors or [inputs or []]
    results = keras_lss.simulate_many(
        file, given, model, max_iterations=max_iterations, allow_import=allow_import
    )
    runs = unconverged = iterations = 0
    for result in results:
        runs, unconverged = runs + 1, unconverged + (not result.converged)
        iterations = max(iterations, result.iterations)
        outputs = [
            None if value is None else format_value(value, width)
            for value, width in zip(result.outputs, result.widths, strict=True)
        ]
        if as_json:
            ending = {"iterations": result.iterations, "converged": result.converged}
            print(json.dumps({"outputs": outputs, **ending}))
        else:
            print(*(output or "empty" for output in outputs), sep=" " if vectors else "\n")
    if not as_json:
        which = f"{unconverged or runs:,} of {runs:,} runs " if vectors else ""
        outcome = "did not converge" if unconverged else "converged"
        print(f"{which}{outcome} in {iterations} iterations", file=sys.stderr)
    if unconverged:
        raise typer.Exit(1)


def generate(
    nodes: Annotated[
        int | None,
        typer.Option("--nodes", "--size", min=1, max=MAX_NODES, help="Nodes, a length or a side."),
    ] = None,
    count: Annotated[int, typer.Option(min=1, help="How many examples.")] = 1,
    shape: options.Shape = "random",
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
        typer.Option(help="Draw from this recipe's task.", autocompletion=shipped_recipes),
    ] = None,
    allow_import: options.AllowImport = None,
) -> None:
    """Print random examples as `solve` and `eval --data` read them: circuits as JSON Lines."""
    from keras_lss.recipe.loading import load_recipe
    from keras_lss.recipe.tasks import CircuitTable
    from keras_lss.storage import read_allowed_spec, read_spec
    from keras_lss.tasks.circuits.circuit import MODULUS, OPERATORS
    from keras_lss.tasks.circuits.generator import arithmetic_operators

    if sum(map(bool, (model, recipe, modulus or operators))) > 1:
        raise InputError("name the task once: by --model, --recipe, or --modulus and --operators")
    if model:  # Only the task is imported.
        allowed = [*(allow_import or ()), *read_spec(find_model(model)).architecture.imports]
        table = read_allowed_spec(find_model(model), allowed).task_table
    elif recipe:
        table = load_recipe(recipe).task
    else:
        words = OPERATORS if operators is None else operators.replace(" ", "").upper().split(",")
        table = CircuitTable(modulus=modulus or MODULUS, operators=arithmetic_operators(words))
    task = table.task
    if not (size := nodes or table.usual.get("generate", table.size)):
        raise InputError(f"say how large the {task.noun}s are, with --nodes")
    drawn = task.generate(size, count, seed=seed, **task.how_drawn(shape, depth, leaves))
    with progress.shown("generating", count):
        for example in drawn:
            print(task.to_text(example))
            progress.advance(1)
