"""`compare` and `reproduce`."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from keras_lss.cli import options, process

if TYPE_CHECKING:
    from keras_lss.comparison.results import Comparison

Jobs = Annotated[
    int | None,
    typer.Option(min=1, help="Runs at a time on a machine.  [default: one a GPU, or one a core]"),
]
Dask = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Run on this Dask cluster, whose workers share --out."),
]

_STOPPED = "stopped; the same command resumes"


def compare(
    recipes: Annotated[
        list[str],
        typer.Argument(
            help="Files or shipped names. RECIPE@0,1 gives one its own seeds.",
            autocompletion=options.complete_recipe,
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Runs found here are reused.")] = Path(
        "comparison"
    ),
    seeds: Annotated[str, typer.Option(help="Training seeds, such as 0,1,2.")] = "0",
    grid: Annotated[
        list[str] | None,
        typer.Option(metavar="SECTION.KEY=A,B", help="Try each value; repeat for a product."),
    ] = None,
    overrides: options.Overrides = None,
    sizes: Annotated[
        str | None,
        typer.Option(
            help="Sizes to score at.  [default, without --data: 32,64,128,256 for circuits, "
            "and validation.sizes for other tasks]"
        ),
    ] = None,
    count: Annotated[int, typer.Option(min=1, help="Examples of each size.")] = 256,
    data: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Score on this file; repeatable.")
    ] = None,
    max_iterations: options.MaxIterations = None,
    eval_seed: options.Seed = 0,
    sharpness: options.Sharpness = None,
    jobs: Jobs = None,
    dask: Dask = None,
) -> None:
    """Train what is missing, score every run on the same examples, and write a report.

    Exit status: 0 on success, 1 if a run failed, 2 for bad input.
    """
    process.when_stopped_say(_STOPPED)
    from keras_lss.api import comparing

    study = partial(
        comparing.compare,
        recipes,
        out,
        seeds=options.integers("--seeds", seeds),
        grid=grid or [],
        overrides=overrides or [],
        sizes=None if sizes is None else options.integers("--sizes", sizes),
        data=data or (),
        max_iterations=max_iterations,
        count=count,
        eval_seed=eval_seed,
        sharpness=sharpness,
    )
    _run(study, jobs, dask)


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
    seeds: Annotated[
        str | None, typer.Option(help="Training seeds.  [default: two or three a rung; --quick: 0]")
    ] = None,
    rungs: Annotated[
        str | None, typer.Option(help="Only these, such as ds,ds_own.  [default: all]")
    ] = None,
    count: Annotated[
        int | None, typer.Option(min=1, help="At most this many circuits in each measurement.")
    ] = None,
    jobs: Jobs = None,
    dask: Dask = None,
) -> None:
    """Train and measure the paper's ladder of methods, and draw its figures.

    Exit status: 0 on success, 1 if a run failed, 2 for bad input.
    """
    process.when_stopped_say(_STOPPED)
    from keras_lss.api import comparing

    study = partial(
        comparing.reproduce,
        out,
        family=family,
        quick=quick,
        count=count,
        seeds=None if seeds is None else options.integers("--seeds", seeds),
        rungs=None if rungs is None else [name.strip() for name in rungs.split(",")],
    )
    _run(study, jobs, dask)


def work() -> None:
    """The process of one run of a study. Its worker starts it."""
    from keras_lss.comparison.running import serve

    serve()


def _run(study: Callable[..., "Comparison"], jobs: int | None, dask: str | None) -> None:
    from keras_lss.comparison.running import dask_executor

    with nullcontext() if dask is None else dask_executor(dask) as executor:
        comparison = study(jobs=jobs, executor=executor)
    print(comparison.table, end="")
    pictures = ", ".join(f"{stem}.png" for stem in comparison.figures)
    print(f"wrote table.md, {pictures} and circuits.csv in {comparison.out}", file=sys.stderr)
    if comparison.failures:
        raise typer.Exit(1)
