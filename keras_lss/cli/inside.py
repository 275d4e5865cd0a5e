"""`trace`, `stress` and `interpret`."""

import json
import sys
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from keras_lss.cli import options
from keras_lss.errors import InputError
from keras_lss.runtime import progress
from keras_lss.runtime.files import check_output_file, refuse_occupied, source_name, write_text
from keras_lss.runtime.machine import MAX_NODES
from keras_lss.runtime.shipped import BOOLEAN_MODEL, DEFAULT_MODEL, find_model

if TYPE_CHECKING:
    from keras_lss.storage import Opened

MAX_PAGE_POSITIONS = 4_096  # The page of a graph draws a part at a time, and so takes more.
MAX_ATTENDING = 1_024  # Attention takes memory in the square of the positions.

_REPORT_EXAMPLES = 32
_ROW = "{:<13} {:>8} {:>9} {:>8} {:>16} {:>17}".format
_OUT = Path("report")

Data = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Examples to use, such as a .npz of x and y.")
]


def size_option(help: str) -> object:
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
        Path | None,
        typer.Option(metavar="FILE", help="Animate an array; in a .png, draw made-up symbols."),
    ] = None,
    start: options.Start = None,
    goal: options.Goal = None,
    source: options.Source = None,
    columns: options.Columns = None,
    undirected: options.Undirected = False,
    max_iterations: options.MaxIterations = None,
    as_json: options.Json = False,
    allow_import: options.AllowImport = None,
) -> None:
    """Show each position's value and confidence at each iteration.

    Exit status: 0 if it converged, 1 if not, 2 for bad input.
    """
    from keras_lss.simulation import netlist_circuit
    from keras_lss.storage import Opened
    from keras_lss.tasks.circuits.netlist_files import is_netlist
    from keras_lss.tasks.layout import Json

    wired = bool(inputs) or is_netlist(file)
    opened = Opened(model := model or (BOOLEAN_MODEL if wired else DEFAULT_MODEL), allow_import)
    wired &= "operators" in opened.spec.task.input_fields  # A list of edges looks like a netlist.
    flags = {"start": start, "goal": goal, "source": source, "columns": columns}
    if inputs and not wired:
        raise InputError("--input is for a netlist, which this model cannot read")
    if wired and (undirected or any(flags.values())):
        raise InputError("the flags for maps and graphs have no effect on a netlist")
    netlist, circuit = netlist_circuit(file, inputs or [], opened) if wired else (None, None)
    examples = [circuit] if wired else opened.records(file, **flags, undirected=undirected or None)
    if (example := next(islice(examples, number - 1, None), None)) is None:
        raise InputError(f"{file}: holds fewer than {number} {opened.spec.task.noun}s")
    layout = opened.spec.task.layout_of(opened.spec.example(example))
    layout.faults(faults or [])
    size, is_array = len(layout.positions), layout.x is not None
    if html and size > MAX_PAGE_POSITIONS and opened.spec.task.noun != "graph":
        raise InputError(f"--html draws up to {MAX_PAGE_POSITIONS:,} positions, not {size:,}")
    if image and not (is_array and image.suffix.lower() in (".gif", ".png")):
        raise InputError(f"--image {image}: takes a .gif or a .png file, for a sequence or a grid")
    if html:
        check_output_file("--html", html, file, find_model(model))
    if image:
        check_output_file("--image", image, file, find_model(model), html)

    solver = opened.latent("trace")
    from keras_lss.interpret import tracing, views

    whole = bool(html or (as_json and not is_array))
    extras = {"attention": whole and size <= MAX_ATTENDING, "effects": whole}
    result = tracing.trace(solver, example, faults or [], max_iterations=max_iterations, **extras)

    def as_written(data: Json) -> Json:
        return views.as_wired(data, netlist) if netlist else data

    if html:
        name = source_name(Path(file.name or file)) + (f", example {number}" if number > 1 else "")
        title = f"{Path(model).name if Path(model).is_absolute() else model} on {name}"
        write_text(html, views.as_html(as_written(views.page_data(result)) | {"title": title}))
    if image:
        views.write_image(result, solver.task, image)
    for path in filter(None, (html, image)):
        print(f"wrote {path}", file=sys.stderr)
    if as_json:
        print(json.dumps(as_written(result.as_dict())))
    elif is_array and not (html or image):
        print(views.drawings(result, solver.task))
    elif not (html or image):
        print(views.as_table(as_written(result.as_dict())))
    if not result.converged:
        usual = f"the {opened.spec.task.noun} did not converge"
        print(result.solution.problem or usual, file=sys.stderr)
        raise typer.Exit(1)


def stress(
    model: options.Model = DEFAULT_MODEL,
    size: Annotated[
        int | None, size_option("Of the examples drawn.  [default: 128 nodes; else as in training]")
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
    from keras_lss.scoring import wilson_interval
    from keras_lss.storage import Opened

    opened = Opened(model, allow_import)
    if not data:
        count = count or opened.spec.task_table.usual.get("stress_count", 128)
    examples = _examples(opened, data, size, "stress", count and max(count, drift_count), seed)
    solver = opened.latent("stress")
    from keras_lss.interpret import fault_recovery, state_drift

    with progress.shown("faults", len(examples[:count])):
        runs = fault_recovery(solver, examples[:count], seed=seed, max_iterations=max_iterations)
    with progress.shown("drift", followed := len(examples[:drift_count])):
        distance, right = state_drift(solver, examples[:drift_count], drift_iterations)

    noun, nodes = opened.spec.task.noun, max(map(opened.spec.task.size_of, examples))

    def tell(line: str, **facts: object) -> None:
        print(json.dumps({"nodes": nodes, **facts}) if as_json else line)

    if not as_json:
        print(_ROW("fault", f"{noun}s", "recovered", "share", "95% interval", "extra iterations"))
    for fault, (solved, iterations) in runs.items():
        # Extra iterations are averaged over the examples that both runs solve.
        extras = (iterations - runs["clean"].iterations)[solved & runs["clean"].solved]
        extra = round(float(extras.mean()), 2) if len(extras) else None
        counts = {"circuits": len(solved), "recovered": int(solved.sum())}
        share, (low, high) = solved.mean(), wilson_interval(counts["recovered"], len(solved))
        shown = f"{share:.2%}", f"{low:.2%}-{high:.2%}", "-" if extra is None else f"{extra:+.1f}"
        line = _ROW(fault, *counts.values(), *shown)
        tell(line, fault=fault, **counts, share=share, interval=(low, high), extra_iterations=extra)

    kept, moved = int((right == 1).all(axis=1).sum()), None
    line = f"drift: {len(right)} of {followed} {noun}s solved"
    if len(right):
        moved = float(distance[:, -1].mean())
        line += f"; {kept} stay so for {drift_iterations} more iterations, "
        line += f"and the state moves by {moved:.3f} of its norm"
    counts = {"circuits": followed, "iterations": drift_iterations, "solved_at_stop": len(right)}
    tell(line, fault="drift", **counts, solved_throughout=kept, distance=moved)


def interpret(
    model: options.Model = DEFAULT_MODEL,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")] = _OUT,
    beside: Annotated[
        str | None, options.model_option("A second model, whose drift is drawn beside the first's.")
    ] = None,
    size: Annotated[
        int | None, size_option("For first fill.  [default: 256 nodes; else as in training]")
    ] = None,
    data: Data = None,
    trained_depth: Annotated[
        int | None,
        typer.Option(min=1, help="The deepest it saw.  [default: from the recipe beside it, or 6]"),
    ] = None,
    untrained: Annotated[
        bool, typer.Option("--untrained", help="Analyse the weights that its run started from.")
    ] = False,
    seed: options.Seed = 0,
    allow_import: options.AllowImport = None,
) -> None:
    """Write a report on how the model works, with figures and their data."""
    from keras_lss.recipe.loading import load_recipe
    from keras_lss.storage import Opened

    refuse_occupied(out)
    opened = {model: (first := Opened(model, allow_import))}
    size = size and min(size, first.spec.architecture.most_positions)
    stored = find_model(model).with_name("recipe.toml")
    if untrained and not stored.exists():
        raise InputError(f"--untrained needs the seed in {stored}, which is missing")
    if first.spec.task.has_depths and not trained_depth:
        task = load_recipe(stored if stored.exists() else DEFAULT_MODEL).task
        trained_depth = getattr(task, "max_depth", None)
    if beside:
        opened[beside] = Opened(beside, allow_import)
        if opened[beside].spec.task_table.kind != first.spec.task_table.kind:
            raise InputError(f"--beside {beside} is a model of another task than {model}")
    examples = _examples(first, data, size, "interpret", _REPORT_EXAMPLES, seed)

    models = {name: each.latent("interpret") for name, each in opened.items()}
    from keras_lss.interpret.report import write_report
    from keras_lss.training.run import first_model

    if untrained:
        models[model] = first_model(first.spec, load_recipe(stored).seed)
    print(write_report(models, out, examples, trained_depth or 0, seed), end="")
    print(f"wrote {out / 'report.md'}", file=sys.stderr)


def _examples(
    opened: "Opened",
    data: Path | None,
    size: int | None,
    command: str,
    count: int | None,
    seed: int,
) -> list[object]:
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
