"""`eval`, `compare` and `reproduce`."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import keras_lss
from keras_lss.cli import options
from keras_lss.errors import InputError, summary
from keras_lss.runtime import progress
from keras_lss.runtime.shipped import DEFAULT_MODEL, find_model, shipped_recipes

if TYPE_CHECKING:
    from keras_lss.comparison.report import Comparison
    from keras_lss.recipe.tasks import CircuitTable, ClassTable

_CONNECT_SECONDS = 4
_OUT = Path("comparison")
_ROW = "{:>6}  {:>8}  {:>6}  {:>8}  {:>15}  {:>11}  {:>10}"

Count = Annotated[int, typer.Option(min=1, help="Examples of each size.")]
Data = Annotated[list[Path] | None, typer.Option(metavar="FILE", help="Score this; repeatable.")]
Shipped = Annotated[bool, typer.Option("--shipped", help="Take the shipped models; train nothing.")]
Jobs = Annotated[
    int | None,
    typer.Option(min=1, help="Runs at a time on a machine.  [default: one a GPU, or one a core]"),
]
Dask = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Run on this Dask cluster, whose workers share --out."),
]


def evaluate(
    model: options.Model = DEFAULT_MODEL,
    sizes: Annotated[
        str | None, typer.Option(help="Sizes to draw.  [default: 32,128 nodes, without --data]")
    ] = None,
    count: Count = 256,
    data: Data = None,
    shape: options.Shape = "random",
    depth: options.Depth = None,
    leaves: options.Leaves = None,
    seed: options.Seed = 0,
    names_seed: Annotated[
        int | None, typer.Option(min=0, help="For a model of tokens: draw random names with this.")
    ] = None,
    sharpness: options.Sharpness = None,
    max_iterations: options.MaxIterations = None,
    iterations: Annotated[
        str | None,
        typer.Option(metavar="K|depth+2", help="A diagnostic: ignore the model's stopping rule."),
    ] = None,
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a row for each circuit.")
    ] = None,
    start: options.Start = None,
    goal: options.Goal = None,
    scenarios: options.Scenarios = None,
    source: options.Source = None,
    columns: options.Columns = None,
    undirected: options.Undirected = False,
    as_json: options.Json = False,
    allow_import: options.AllowImport = None,
) -> None:
    """Score a model on seeded or given examples."""
    flags = _keywords(locals())
    from keras_lss.storage import read_spec

    note = f"diagnostic: {iterations} iterations, whatever the model's stopping rule"
    table = ScoreTable(read_spec(find_model(model)).task_table, note if iterations else None)
    show = (lambda row: print(json.dumps(row), flush=True)) if as_json else table.add
    if iterations and iterations.isdecimal():
        flags["iterations"] = int(iterations[:12])
    keras_lss.score(**flags, on_score=lambda result: show(result.as_dict()))


def compare(
    recipes: Annotated[
        list[str],
        typer.Argument(
            help="Recipes, run folders or .keras files. RECIPE@0,1 gives one its own seeds.",
            autocompletion=shipped_recipes,
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Its runs are reused.")] = _OUT,
    seeds: Annotated[str, typer.Option(help="Training seeds, such as 0,1,2.")] = "0",
    grid: Annotated[
        list[str] | None,
        typer.Option(metavar="SECTION.KEY=A,B", help="Try each value; repeat for a product."),
    ] = None,
    overrides: options.Overrides = None,
    shipped: Shipped = False,
    sizes: Annotated[
        str | None,
        typer.Option(
            help="Sizes to score at.  [default, without --data: 32,64,128,256 for circuits, "
            "and validation.sizes for other tasks]"
        ),
    ] = None,
    count: Count = 256,
    data: Data = None,
    max_iterations: options.MaxIterations = None,
    eval_seed: options.Seed = 0,
    sharpness: options.Sharpness = None,
    allow_import: options.AllowImport = None,
    jobs: Jobs = None,
    dask: Dask = None,
) -> None:
    """Train what is missing, score every model on the same examples, and write a report.

    Exit status: 0 on success, 1 if a run failed, 2 for bad input.
    """
    _run(keras_lss.compare, **_keywords(locals()))


def reproduce(
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Runs found here are reused.  [default: the family]"),
    ] = None,
    family: Annotated[
        str, typer.Option(help="tokens, the paper's model; ladder, our variant; or chomsky.")
    ] = "ladder",
    quick: Annotated[
        bool, typer.Option("--quick", help="The same study, on a smaller task.")
    ] = False,
    shipped: Shipped = False,
    seeds: Annotated[
        str | None, typer.Option(help="Training seeds.  [default: two or three a rung; --quick: 0]")
    ] = None,
    rungs: Annotated[
        str | None, typer.Option(help="Only these, such as ds,ds_own.  [default: all]")
    ] = None,
    count: Annotated[
        int | None, typer.Option(min=1, help="At most this many examples in each measurement.")
    ] = None,
    jobs: Jobs = None,
    dask: Dask = None,
) -> None:
    """Train and measure the paper's ladder of methods, and draw its figures.

    Exit status: 0 on success, 1 if a run failed, 2 for bad input.
    """
    flags = _keywords(locals() | {"rungs": rungs and rungs.replace(" ", "").split(",")})
    _run(keras_lss.reproduce, **flags)


def work() -> None:
    """The process of one run of a study. Its worker starts it."""
    from keras_lss.comparison.jobs import serve

    serve()


def _keywords(flags: Mapping[str, Any]) -> dict[str, Any]:
    """A command's flags have the names of its function's keywords. Unset ones are left out."""
    return {
        name: options.integers(f"--{name}", value) if name in ("sizes", "seeds") else value
        for name, value in flags.items()
        if value is not None and value is not False and name != "as_json"
    }


def _run(study: Callable[..., "Comparison"], dask: str | None = None, **keywords: object) -> None:
    with nullcontext() if dask is None else _dask_executor(dask) as executor:
        comparison = study(executor=executor, **keywords)
    print(comparison.table, end="")
    pictures = ", ".join(f"{stem}.png" for stem in comparison.figures)
    progress.say(f"wrote table.md, {pictures}, figure.csv and circuits.csv in {comparison.out}")
    if comparison.failures:
        raise typer.Exit(1)


@contextmanager
def _dask_executor(address: str) -> Iterator[Executor]:
    if not re.fullmatch(r"((tcp|tls)://)?[^\s/]+:[0-9]{1,5}", address):
        raise InputError(f"--dask takes a scheduler's address, as tcp://HOST:PORT, not {address!r}")
    try:
        from distributed import Client

        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except ImportError:
        raise InputError("--dask needs Dask; run: pip install 'keras-lss[dask]'") from None
    except Exception as error:
        cause = summary(error.__cause__ or error)
        raise InputError(f"--dask {address}: no scheduler answers there ({cause})") from None
    with client:
        if not client.nthreads():
            progress.warn(f"{address} has no workers yet; the runs wait for one")
        yield client.get_executor(pure=False)


class ScoreTable:
    """Prints each row as it comes, and the headings before the first."""

    def __init__(self, task_table: "CircuitTable | ClassTable", note: str | None = None) -> None:
        from keras_lss.recipe.tasks import task_class
        from keras_lss.tasks.base import BaseTask

        task = task_class(task_table.kind) or BaseTask
        size = "nodes" if task.unit == "nodes" else "size"
        middle = ("solved", "accuracy", "95% interval")
        headings = (size, f"{task.noun}s", *middle, f"{task.unit} right", "iterations")
        self._headings = "\n".join(filter(None, (note, _ROW.format(*headings))))

    def add(self, score: Mapping[str, Any]) -> None:
        strict = "all_factors" in score
        if self._headings:
            print(self._headings + "  all factors" * strict)
            self._headings = ""
        counts = (score[key] for key in ("nodes", "circuits", "solved"))
        shares = f"{score['accuracy']:.2%}", "{:.2%}-{:.2%}".format(*score["interval"])
        means = f"{score['node_accuracy']:.3%}", f"{score['mean_iterations']:.1f}"
        last = f"{score['all_factors']:>13}" if strict else ""
        print(_ROW.format(*counts, *shares, *means) + last, flush=True)
