"""`compare`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from keras_lss.cli import options


def compare(
    recipes: Annotated[
        list[str],
        typer.Argument(help="Files or shipped names. RECIPE@0,1 gives one its own seeds."),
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
    sizes: Annotated[str, typer.Option(help="Node counts to score at.")] = "32,64,128,256",
    count: Annotated[int, typer.Option(min=1, help="Circuits of each size.")] = 256,
    eval_seed: options.Seed = 0,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Runs at a time.  [default: one a core]")
    ] = None,
) -> None:
    """Train what is missing, score every run on the same circuits, and write a report.

    Exit status: 0 on success, 1 if a run failed, 2 for bad input.
    """
    from keras_lss.comparison.folder import Comparison
    from keras_lss.comparison.plan import plan
    from keras_lss.comparison.workers import cores, run_jobs

    entries = plan(recipes, options.integers("--seeds", seeds), grid or [], overrides or [])
    comparison = Comparison(
        out, entries, sorted({*options.integers("--sizes", sizes)}), count, eval_seed
    )
    comparison.prepare()

    failures = run_jobs(map(comparison.job, entries), jobs or len(cores()))
    print(comparison.report(failures), end="")
    print(f"wrote table.md, figure.png and circuits.csv in {out}", file=sys.stderr)
    if failures:
        raise typer.Exit(1)


def reproduce() -> None:
    pass
