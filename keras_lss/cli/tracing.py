"""`trace`."""

import json
import sys
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from keras_lss.cli import options
from keras_lss.errors import InputError
from keras_lss.runtime.files import check_output_file, write_text
from keras_lss.runtime.shipped import BOOLEAN_MODEL, DEFAULT_MODEL, find_model

MAX_PAGE_POSITIONS = 4_096
MAX_ATTENDING = 1_024  # Attention takes memory in the square of the positions.


def trace(
    file: Annotated[Path, typer.Argument(help="Examples, or a netlist; - is standard input.")],
    model: Annotated[
        str | None, options.model_option("As for solve.  [default: ds_ec; for a netlist, boolean]")
    ] = None,
    inputs: options.NetlistInputs = None,
    number: Annotated[
        int, typer.Option("--circuit", "--example", min=1, help="Which one of the file.")
    ] = 1,
    faults: Annotated[
        list[str] | None,
        typer.Option(
            "--fault",
            metavar="NODE=VALUE@ITERATION",
            help="Overwrite a node, or the cell X,Y, after that iteration. VALUE may be 'empty'.",
        ),
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a page in place of the table.")
    ] = None,
    image: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Animate an array; in a .png, draw made-up symbols."),
    ] = None,
    start: options.Start = None,
    goal: options.Goal = None,
    source: options.Source = None,
    max_iterations: options.MaxIterations = None,
    as_json: options.Json = False,
    allow_import: options.AllowImport = None,
) -> None:
    """Show each position's value and confidence at each iteration.

    Exit status: 0 if it converged, 1 if not, 2 for bad input.
    """
    from keras_lss.api.simulating import netlist_circuit
    from keras_lss.opening import Opened
    from keras_lss.tasks.circuits.analyses.wiring import as_wired
    from keras_lss.tasks.circuits.netlists import is_netlist

    wired = bool(inputs) or is_netlist(file)
    opened = Opened(model := model or (BOOLEAN_MODEL if wired else DEFAULT_MODEL), allow_import)
    wired &= "operators" in opened.spec.task.input_fields  # A list of edges looks like a netlist.
    flags = {"start": start, "goal": goal, "source": source}
    if inputs and not wired:
        raise InputError("--input is for a netlist, which this model cannot read")
    if wired and any(flags.values()):
        raise InputError("--start, --goal and --source have no effect on a netlist")
    netlist, circuit = netlist_circuit(file, inputs or [], opened) if wired else (None, None)
    examples = [circuit] if wired else opened.records(file, **flags)
    if (example := next(islice(examples, number - 1, None), None)) is None:
        raise InputError(f"{file}: holds fewer than {number} {opened.spec.task.noun}s")
    layout = opened.spec.task.layout_of(opened.spec.example(example))
    layout.faults(faults or [])
    size, is_array = len(layout.positions), layout.x is not None
    if html and size > MAX_PAGE_POSITIONS:
        raise InputError(f"--html draws up to {MAX_PAGE_POSITIONS:,} positions, not {size:,}")
    if image and not (is_array and image.suffix.lower() in (".gif", ".png")):
        raise InputError(f"--image {image}: takes a .gif or a .png file, for a sequence or a grid")
    if html:
        check_output_file("--html", html, file, find_model(model))
    if image:
        check_output_file("--image", image, file, find_model(model), *filter(None, [html]))

    solver = opened.latent("trace")
    from keras_lss.interpret import tracing, views

    whole = bool(html or (as_json and not is_array))
    attention = whole and size <= MAX_ATTENDING and solver.block.attention_layers > 0
    result = tracing.trace(
        solver,
        example,
        faults or [],
        max_iterations=max_iterations,
        attention=attention,
        effects=whole,
    )
    data = views.as_json(result) if html or not is_array else {}
    data = as_wired(data, netlist) if netlist else data
    if html:
        write_text(html, views.as_html(data))
    if image:
        views.write_image(result, image)
    for path in filter(None, (html, image)):
        print(f"wrote {path}", file=sys.stderr)
    if as_json:
        print(json.dumps(result.as_dict() if is_array else data))
    elif not (html or image):
        print("\n".join(result.drawings()) if is_array else views.as_table(data))
    if not result.converged:
        usual = f"the {opened.spec.task.noun} did not converge"
        print(getattr(result.solution, "problem", usual), file=sys.stderr)
        raise typer.Exit(1)
