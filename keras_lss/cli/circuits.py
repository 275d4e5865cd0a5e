"""`solve` and `generate`."""

import json
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from keras_lss.cli import options
from keras_lss.errors import InputError
from keras_lss.runtime.limits import MAX_MODULUS
from keras_lss.runtime.shipped import DEFAULT_MODEL, find_model

if TYPE_CHECKING:
    from keras_lss.circuits.task import Task
    from keras_lss.core.solution import Solution


def solve(
    file: options.CircuitFile,
    model: options.Model = DEFAULT_MODEL,
    max_iterations: options.MaxIterations = None,
    sharpness: options.Sharpness = None,
    as_json: options.Json = False,
    allow_import: options.AllowImport = None,
) -> None:
    """Solve each circuit in FILE.

    Exit status: 0 if all converged, 1 if some did not, 2 for bad input.
    """
    from keras_lss.api.opening import Opened
    from keras_lss.circuits.reader import read_in_groups
    from keras_lss.runtime import progress

    opened, number, unconverged = Opened(model, allow_import, sharpness), 0, 0
    for group in read_in_groups(file, opened.spec.signature, opened.spec.reading_limit):
        circuits = [opened.checked(record).circuit for record in group]
        solutions = opened.solver.solve_many(circuits, max_iterations)
        with progress.shown("solving", len(circuits)):
            for solution in solutions:
                number, unconverged = number + 1, unconverged + (not solution.converged)
                print(json.dumps(vars(solution)) if as_json else _as_text(number, solution))
                sys.stdout.flush()
    if unconverged:
        print(f"{unconverged} of {number} circuits did not converge", file=sys.stderr)
        raise typer.Exit(1)


def _as_text(number: int, solution: "Solution") -> str:
    values = (f"{name} = {'empty' if v is None else v}" for name, v in solution.values.items())
    return "\n".join(
        [f"# circuit {number}: {_outcome(solution.converged, solution.iterations)}", *values]
    )


def _outcome(converged: bool, iterations: int) -> str:
    return f"{'converged' if converged else 'did not converge'} in {iterations} iterations"


def generate(
    nodes: options.Nodes,
    count: Annotated[int, typer.Option(min=1, help="How many circuits.")] = 1,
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
) -> None:
    """Print random circuits, with their values, as JSON Lines."""
    from keras_lss.circuits import depths
    from keras_lss.circuits.generator import LEAVES
    from keras_lss.circuits.reader import as_record
    from keras_lss.runtime import progress

    task = _task(model, recipe, modulus, operators)
    drawn = task.generate(
        nodes, count, shape=shape.value, depth=depth, seed=seed, leaves=leaves or LEAVES
    )
    with progress.shown("generating", count):
        for circuit in drawn:
            deepest = int(depths(circuit).max())
            print(json.dumps(as_record(circuit, task.signature, task.answers(circuit), deepest)))
            progress.advance(1)


def _task(
    model: str | None, recipe: str | None, modulus: int | None, operators: str | None
) -> "Task":
    from keras_lss.circuits.circuit import MODULUS, OPERATORS, Signature
    from keras_lss.circuits.generator import arithmetic_operators
    from keras_lss.circuits.task import Arithmetic

    if sum(map(bool, (model, recipe, modulus or operators))) > 1:
        raise InputError(
            "name the task once: by --model, by --recipe, or by --modulus and --operators"
        )
    if model:
        from keras_lss.core.spec import read_spec

        return read_spec(find_model(model)).operations.task
    if recipe:
        from keras_lss.recipe.loading import load_recipe

        return load_recipe(recipe).task.task
    words = OPERATORS if operators is None else [w.strip().upper() for w in operators.split(",")]
    return Arithmetic(Signature(modulus or MODULUS), arithmetic_operators(words))
