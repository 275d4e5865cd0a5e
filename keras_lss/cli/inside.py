"""`trace`, `stress` and `interpret`."""

import json
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from keras_lss.cli import options
from keras_lss.errors import InputError
from keras_lss.runtime import progress
from keras_lss.runtime.files import check_output_file, refuse_occupied, write_text
from keras_lss.runtime.limits import MAX_NODES
from keras_lss.runtime.shipped import BOOLEAN_MODEL, DEFAULT_MODEL, find_model

if TYPE_CHECKING:
    from keras_lss.api.opening import Opened

MAX_PAGE_NODES = 1_024

_REPORT_EXAMPLES = 32

Data = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Examples to use, such as a .npz of x and y.")
]


def size_option(help: str) -> Any:
    return typer.Option("--size", "--nodes", min=1, max=MAX_NODES, help=help)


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
        Path | None, typer.Option(metavar="FILE.gif", help="For a grid: write an animation.")
    ] = None,
    start: options.Start = None,
    goal: options.Goal = None,
    max_iterations: options.MaxIterations = None,
    as_json: options.Json = False,
    allow_import: options.AllowImport = None,
) -> None:
    """Show each node's value and confidence at each iteration.

    Exit status: 0 if it converged, 1 if not, 2 for bad input.
    """
    from keras_lss.api.opening import Opened
    from keras_lss.api.simulating import netlist_circuit
    from keras_lss.tasks.circuits.faults import parse_faults
    from keras_lss.tasks.circuits.netlists import is_netlist

    wired = bool(inputs) or is_netlist(file)
    opened = Opened(model or (BOOLEAN_MODEL if wired else DEFAULT_MODEL), allow_import)
    if not wired and opened.spec.task.noun != "circuit":
        if html:
            raise InputError("--html draws circuits; for a grid or a sequence, use --image")
        if image:
            if image.suffix.lower() not in (".gif", ".png"):
                raise InputError(f"--image {image}: takes a .gif or a .png file")
            check_output_file("--image", image, file)
        example = _chosen(opened.records(file, start=start, goal=goal), number, file, "examples")
        _trace_array(opened, example, faults or [], max_iterations, image, as_json)
        return
    if image or start or goal:
        raise InputError("--image, --start and --goal have no effect on circuits")
    if wired:
        netlist, only = netlist_circuit(file, inputs or [], opened)
        circuits = iter([only])
    else:
        netlist, circuits = None, (record.circuit for record in opened.records(file))
    circuit = _chosen(circuits, number, file, "circuits")
    parse_faults(faults or [], circuit)
    if html:
        check_output_file("--html", html, file)
        if len(circuit) > MAX_PAGE_NODES:
            raise InputError(f"--html draws up to {MAX_PAGE_NODES:,} nodes, not {len(circuit):,}")

    solver = opened.latent("trace")
    from keras_lss.tasks.circuits.analyses import tracing, views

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


def _chosen(examples: Iterator[Any], number: int, file: Path, nouns: str) -> Any:
    if (example := next(islice(examples, number - 1, None), None)) is None:
        raise InputError(f"{file}: holds fewer than {number} {nouns}")
    return example


def _trace_array(
    opened: "Opened",
    example: Any,
    faults: list[str],
    max_iterations: int | None,
    image: Path | None,
    as_json: bool,
) -> None:
    solver = opened.latent("trace")
    from keras_lss.interpret.array_trace import trace_array

    result = trace_array(solver, example, faults, max_iterations=max_iterations)
    if image:
        result.write_animation(image)
        print(f"wrote {image}", file=sys.stderr)
    if as_json:
        print(json.dumps(result.as_dict()))
    elif not image:
        print(*result.drawings(), sep="\n")
    if not result.solution.converged:
        print(getattr(result.solution, "problem", "it did not converge"), file=sys.stderr)
        raise typer.Exit(1)


def stress(
    model: options.Model = DEFAULT_MODEL,
    size: Annotated[
        int | None,
        size_option("Of the examples drawn.  [default: 128 nodes; else as in training]"),
    ] = None,
    count: Annotated[
        int | None,
        typer.Option(
            min=1, help="Examples for each fault.  [default: 1,024 circuits, 128 others, or all]"
        ),
    ] = None,
    data: Data = None,
    drift_count: Annotated[int, typer.Option(min=0, help="Examples to keep iterating.")] = 32,
    drift_iterations: Annotated[int, typer.Option(min=1, help="How long past their stop.")] = 1_000,
    seed: options.Seed = 0,
    max_iterations: options.MaxIterations = None,
    as_json: options.Json = False,
    allow_import: options.AllowImport = None,
) -> None:
    """Inject faults and count the recoveries; iterate past convergence and measure drift."""
    from keras_lss.api.opening import Opened

    opened = Opened(model, allow_import)
    if not data:
        count = count or opened.spec.task_table.usual.get("stress_count", 128)
    examples = _examples(opened, data, size, "stress", count and max(count, drift_count), seed)
    solver = opened.latent("stress")
    from keras_lss.interpret.stress import drift_row, recovery_rows, stress_table

    recoveries = recovery_rows(solver, examples[:count], seed, max_iterations)
    drifted = drift_row(solver, examples[:drift_count], drift_iterations)
    if as_json:
        nodes = max(max(opened.spec.task.shape_of(example)) for example in examples)
        for row in (*recoveries, drifted):
            print(json.dumps({"nodes": nodes, **row}))
    else:
        print(stress_table(recoveries, drifted, opened.spec.task.noun))


def interpret(
    model: options.Model = DEFAULT_MODEL,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")] = Path(
        "report"
    ),
    beside: Annotated[
        str | None,
        typer.Option(
            metavar="M",
            help="The model to compare drift with.  [default: a shipped one of the other kind]",
        ),
    ] = None,
    size: Annotated[
        int | None,
        size_option("For first fill.  [default: 256 nodes; else as in training]"),
    ] = None,
    data: Data = None,
    trained_depth: Annotated[
        int | None,
        typer.Option(min=1, help="The deepest it saw.  [default: from the recipe beside it, or 6]"),
    ] = None,
    seed: options.Seed = 0,
    allow_import: options.AllowImport = None,
) -> None:
    """Write a report on how the model works, with figures and their data."""
    from keras_lss.api.opening import Opened

    refuse_occupied(out)
    opened = {model: (first := Opened(model, allow_import))}
    beside = beside or first.spec.architecture.drawn_beside
    size = size and min(size, first.spec.architecture.most_positions)
    if first.spec.task.has_depths:
        trained_depth = trained_depth or _trained_depth(model)
    if beside:
        opened[beside] = Opened(beside, allow_import)
        if opened[beside].spec.task_table.kind != first.spec.task_table.kind:
            raise InputError(f"--beside {beside} is a model of another task than {model}")
    examples = _examples(first, data, size, "interpret", _REPORT_EXAMPLES, seed)

    models = {name: each.latent("interpret") for name, each in opened.items()}
    from keras_lss.interpret.report import write_report

    print(write_report(models, out, examples, trained_depth=trained_depth or 0, seed=seed), end="")
    print(f"wrote {out / 'report.md'}", file=sys.stderr)


def _trained_depth(model: str) -> int:
    from keras_lss.recipe.loading import load_recipe

    recipe = find_model(model).with_name("recipe.toml")
    return getattr(load_recipe(recipe if recipe.exists() else DEFAULT_MODEL).task, "max_depth", 0)


def _examples(
    opened: "Opened",
    data: Path | None,
    size: int | None,
    command: str,
    count: int | None,
    seed: int,
) -> list[Any]:
    """The first `count` of `data`, or else drawn."""
    spec = opened.spec
    if data and size:
        raise InputError("--size and --data exclude each other")
    if data:
        return [spec.example(record) for record in islice(opened.records(data), count)]
    usual = spec.task_table.usual.get(command, spec.task_table.size)
    size = size or min(usual, spec.architecture.most_positions)
    spec.check_size(size)
    opened.warn_if_slow(size)
    with progress.shown("drawing", None):
        return list(spec.task.generate(size, count or 1, seed=seed))
