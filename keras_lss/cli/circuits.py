"""`solve` and `generate`."""

import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from keras_lss.cli import options
from keras_lss.cli.startup import load_model
from keras_lss.errors import located
from keras_lss.limits import MAX_MODULUS
from keras_lss.shipped import DEFAULT_MODEL, find_model

if TYPE_CHECKING:
    from keras_lss.circuits.reader import Record


def read_for_model(file: Path, model: str) -> Iterator["Record"]:
    """The circuits in `file`, read with the model's modulus and checked against it."""
    from keras_lss.circuits.reader import read_circuits
    from keras_lss.models.spec import read_spec

    spec = read_spec(find_model(model))
    for record in read_circuits(file, spec.modulus):
        with located(record.place):
            spec.admit(record.circuit)
        yield record


def solve(
    file: options.CircuitFile,
    model: options.Model = DEFAULT_MODEL,
    max_iterations: options.MaxIterations = None,
    as_json: options.Json = False,
    allow_import: options.AllowImport = None,
) -> None:
    """Solve each circuit in FILE.

    Exit status: 0 if all converged, 1 if some did not, 2 for bad input.
    """
    circuits = [record.circuit for record in read_for_model(file, model)]
    unconverged = 0
    solutions = load_model(model, allow_import).solve_many(circuits, max_iterations)
    for number, solution in enumerate(solutions, 1):
        unconverged += not solution.converged
        if as_json:
            print(json.dumps(asdict(solution)))
            continue
        outcome = "converged" if solution.converged else "did not converge"
        print(f"# circuit {number}: {outcome} in {solution.iterations} iterations")
        for name, value in solution.values.items():
            print(f"{name} = {'empty' if value is None else value}")
    if unconverged:
        print(f"{unconverged} of {len(circuits)} circuits did not converge", file=sys.stderr)
        raise typer.Exit(1)


def generate(
    nodes: options.Nodes,
    count: Annotated[int, typer.Option(min=1, help="How many circuits.")] = 1,
    shape: options.Shape = options.ShapeName.random,
    depth: options.Depth = None,
    seed: options.Seed = 0,
    modulus: Annotated[int, typer.Option(min=2, max=MAX_MODULUS, help="Values are mod this.")] = 23,
    operators: Annotated[str, typer.Option(help="Those to draw from.")] = "ADD,SUB,MUL",
) -> None:
    """Print random circuits, with their values, as JSON Lines."""
    from keras_lss import circuits
    from keras_lss.circuits.reader import FORMAT
    from keras_lss.evaluation.scores import exact_answers

    words = [word.strip().upper() for word in operators.split(",")]
    for circuit in circuits.generate(
        nodes, count, shape=shape.value, depth=depth, seed=seed, modulus=modulus, operators=words
    ):
        line = {
            "circuit": circuits.to_text(circuit),
            "values": exact_answers(circuit),
            "depth": int(circuits.depths(circuit).max()),
            "keras_lss_format": FORMAT,
        }
        print(json.dumps(line))
