"""`stress` and `interpret`."""

import json
import sys
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from keras_lss.cli import options
from keras_lss.errors import InputError
from keras_lss.runtime import progress
from keras_lss.runtime.files import refuse_occupied
from keras_lss.runtime.limits import MAX_NODES
from keras_lss.runtime.shipped import DEFAULT_MODEL, find_model

if TYPE_CHECKING:
    from keras_lss.opening import Opened

_REPORT_EXAMPLES = 32

Data = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Examples to use, such as a .npz of x and y.")
]


def size_option(help: str) -> Any:
    return typer.Option("--size", "--nodes", min=1, max=MAX_NODES, help=help)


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
    from keras_lss.opening import Opened

    opened = Opened(model, allow_import)
    if not data:
        count = count or opened.spec.task_table.usual.get("stress_count", 128)
    examples = _examples(opened, data, size, "stress", count and max(count, drift_count), seed)
    solver = opened.latent("stress")
    from keras_lss.interpret.stress import drift_row, recovery_rows, stress_table

    recoveries = recovery_rows(solver, examples[:count], seed, max_iterations)
    drifted = drift_row(solver, examples[:drift_count], drift_iterations)
    if as_json:
        nodes = max(map(opened.spec.task.size_of, examples))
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
    untrained: Annotated[
        bool, typer.Option("--untrained", help="Analyse the weights that its run started from.")
    ] = False,
    seed: options.Seed = 0,
    allow_import: options.AllowImport = None,
) -> None:
    """Write a report on how the model works, with figures and their data."""
    from keras_lss.opening import Opened
    from keras_lss.recipe.loading import load_recipe

    refuse_occupied(out)
    opened = {model: (first := Opened(model, allow_import))}
    beside = beside or first.spec.architecture.drawn_beside
    size = size and min(size, first.spec.architecture.most_positions)
    stored = find_model(model).with_name("recipe.toml")
    if untrained and not stored.exists():
        raise InputError(f"--untrained needs the seed in {stored}, which is missing")
    if first.spec.task.has_depths and not trained_depth:
        task: Any = load_recipe(stored if stored.exists() else DEFAULT_MODEL).task
        trained_depth = task.max_depth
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
    print(write_report(models, out, examples, trained_depth=trained_depth or 0, seed=seed), end="")
    print(f"wrote {out / 'report.md'}", file=sys.stderr)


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
