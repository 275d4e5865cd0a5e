"""`trace`, `stress` and `interpret`."""

import json
import sys
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from keras_lss.cli import options
from keras_lss.errors import InputError
from keras_lss.runtime.files import check_output_file, refuse_occupied, write_text
from keras_lss.runtime.limits import MAX_NODES
from keras_lss.runtime.shipped import BOOLEAN_MODEL, DEFAULT_MODEL, find_model

MAX_PAGE_NODES = 1_024


def trace(
    file: Annotated[Path, typer.Argument(help="Circuits, or a netlist; - is standard input.")],
    model: Annotated[
        str | None, options.model_option("As for solve.  [default: ds_ec; for a netlist, boolean]")
    ] = None,
    inputs: options.NetlistInputs = None,
    number: Annotated[int, typer.Option("--circuit", min=1, help="Which circuit of the file.")] = 1,
    faults: Annotated[
        list[str] | None,
        typer.Option(
            "--fault",
            metavar="NODE=VALUE@ITERATION",
            help="Overwrite a node after that iteration; repeatable. VALUE may be 'empty'.",
        ),
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a page in place of the table.")
    ] = None,
    max_iterations: options.MaxIterations = None,
    as_json: options.Json = False,
    allow_import: options.AllowImport = None,
) -> None:
    """Show each node's value and confidence at each iteration.

    Exit status: 0 if it converged, 1 if not, 2 for bad input.
    """
    from keras_lss.api.opening import Opened
    from keras_lss.api.simulating import netlist_circuit
    from keras_lss.circuits.faults import parse_faults
    from keras_lss.circuits.netlists import is_netlist

    wired = bool(inputs) or is_netlist(file)
    opened = Opened(model or (BOOLEAN_MODEL if wired else DEFAULT_MODEL), allow_import)
    if wired:
        netlist, only = netlist_circuit(file, inputs or [], opened)
        circuits = iter([only])
    else:
        netlist, circuits = None, (record.circuit for record in opened.records(file))
    if (circuit := next(islice(circuits, number - 1, None), None)) is None:
        raise InputError(f"{file}: holds fewer than {number} circuits")
    parse_faults(faults or [], circuit)
    if html:
        check_output_file("--html", html, file)
        if len(circuit) > MAX_PAGE_NODES:
            raise InputError(f"--html draws up to {MAX_PAGE_NODES:,} nodes, not {len(circuit):,}")

    solver = opened.latent("trace")
    from keras_lss.interpret.circuits import tracing, views

    whole = bool(html or as_json)
    small = len(circuit) <= MAX_PAGE_NODES  # Attention takes memory in the square of the nodes.
    result = tracing.trace(
        solver,
        circuit,
        faults or [],
        max_iterations=max_iterations,
        attention=whole and small and solver.block.attention_layers > 0,
        effects=whole,
    )
    data = views.as_json(result, netlist)
    if html:
        write_text(html, views.as_html(data))
        print(f"wrote {html}", file=sys.stderr)
    if as_json:
        print(json.dumps(data))
    elif not html:
        print(views.as_table(data))
    if not result.converged:
        print("the circuit did not converge", file=sys.stderr)
        raise typer.Exit(1)


def stress(
    model: options.Model = DEFAULT_MODEL,
    nodes: options.Nodes = 128,
    count: Annotated[int, typer.Option(min=1, help="Circuits, for each kind of fault.")] = 1_024,
    drift_count: Annotated[int, typer.Option(min=0, help="Circuits to keep iterating.")] = 32,
    drift_iterations: Annotated[int, typer.Option(min=1, help="How long past their stop.")] = 1_000,
    seed: options.Seed = 0,
    max_iterations: options.MaxIterations = None,
    as_json: options.Json = False,
    allow_import: options.AllowImport = None,
) -> None:
    """Inject faults and count the recoveries; iterate past convergence and measure drift."""
    from keras_lss.api.opening import Opened

    opened = Opened(model, allow_import)
    opened.spec.check_size(nodes)
    opened.warn_if_slow(nodes)
    solver = opened.latent("stress")
    from keras_lss.interpret.stress import stress_rows, stress_table

    recoveries, drifted = stress_rows(
        solver, nodes, count, (drift_count, drift_iterations), seed, max_iterations
    )
    if as_json:
        for row in (*recoveries, drifted):
            print(json.dumps({"nodes": nodes, **row}))
    else:
        print(stress_table(recoveries, drifted))


def interpret(
    model: options.Model = DEFAULT_MODEL,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")] = Path(
        "report"
    ),
    beside: Annotated[
        str | None,
        typer.Option(
            metavar="M",
            help="The model to compare drift with.  [default: the shipped one of the other kind]",
        ),
    ] = None,
    nodes: Annotated[
        int, typer.Option(min=1, max=MAX_NODES, help="For first fill; at most the model's names.")
    ] = 256,
    trained_depth: Annotated[
        int | None,
        typer.Option(min=1, help="The deepest it saw.  [default: from the recipe beside it, or 6]"),
    ] = None,
    seed: options.Seed = 0,
    allow_import: options.AllowImport = None,
) -> None:
    """Write a report on how the model works, with figures and their data."""
    from keras_lss.api.opening import Opened
    from keras_lss.circuits.settings import TaskSettings
    from keras_lss.recipe.loading import load_recipe

    refuse_occupied(out)
    opened = {model: Opened(model, allow_import)}
    beside = beside or ("continuous" if opened[model].spec.state == "discrete" else DEFAULT_MODEL)
    opened[beside] = Opened(beside, allow_import)
    if trained_depth is None:
        recipe = find_model(model).with_name("recipe.toml")
        trained_depth = (load_recipe(recipe).task if recipe.exists() else TaskSettings()).max_depth

    models = {name: each.latent("interpret") for name, each in opened.items()}
    from keras_lss.interpret.report import write_report

    print(write_report(models, out, nodes=nodes, trained_depth=trained_depth, seed=seed), end="")
    print(f"wrote {out / 'report.md'}", file=sys.stderr)
