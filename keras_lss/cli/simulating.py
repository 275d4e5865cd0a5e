"""`simulate`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from keras_lss.cli import options
from keras_lss.errors import InputError
from keras_lss.runtime.shipped import BOOLEAN_MODEL


def simulate(
    file: Annotated[
        Path, typer.Argument(help=".bench, BLIF, AIGER or Bristol Fashion, gzipped or not.")
    ],
    inputs: options.NetlistInputs = None,
    vectors: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Many runs: a line holds the inputs of one, with spaces between. "
            "- is standard input.",
        ),
    ] = None,
    model: options.Model = BOOLEAN_MODEL,
    max_iterations: options.MaxIterations = None,
    as_json: options.Json = False,
    allow_import: options.AllowImport = None,
) -> None:
    """Have the network work out every gate of a Boolean netlist, and print its outputs.

    Exit status: 0 if every run converged, 1 if not, 2 for bad input.
    """
    from keras_lss.api import simulating
    from keras_lss.tasks.circuits.netlists import format_value

    if vectors and inputs:
        raise InputError("give the inputs once: by --input, or by --vectors")
    if vectors == file:
        raise InputError("the netlist and --vectors must be two different files")
    settings: dict = {"max_iterations": max_iterations, "allow_import": allow_import}
    if vectors:
        results = simulating.simulate_many(file, vectors, model, **settings)
    else:
        results = iter([simulating.simulate(file, inputs or [], model, **settings)])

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
