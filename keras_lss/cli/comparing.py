"""`compare` and `reproduce`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from keras_lss.cli import options, process

if TYPE_CHECKING:
    from keras_lss.comparison.report import Comparison

Out = Annotated[Path, typer.Option(metavar="DIR", help="Runs found here are reused.")]
Jobs = Annotated[
    int | None, typer.Option(min=1, help="Runs at a time.  [default: one a GPU, or one a core]")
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
    out: Out = Path("comparison"),
    seeds: Annotated[str, typer.Option(help="Training seeds, such as 0,1,2.")] = "0",
    grid: Annotated[
        list[str] | None,
        typer.Option(metavar="SECTION.KEY=A,B", help="Try each value; repeat for a product."),
    ] = None,
    overrides: options.Overrides = None,
    sizes: Annotated[str, typer.Option(help="Node counts to score at.")] = "32,64,128,256",
    count: Annotated[int, typer.Option(min=1, help="Circuits of each size.")] = 256,
    eval_seed: options.Seed = 0,
    sharpness: options.Sharpness = None,
    jobs: Jobs = None,
) -> None:
    """Train what is missing, score every run on the same circuits, and write a report.

    Exit status: 0 on success, 1 if a run failed, 2 for bad input.
    """
    process.when_stopped_say(_STOPPED)
    from keras_lss.api import comparing

    _show(
        comparing.compare(
            recipes,
            out,
            seeds=options.integers("--seeds", seeds),
            grid=grid or [],
            overrides=overrides or [],
            sizes=options.integers("--sizes", sizes),
            count=count,
            eval_seed=eval_seed,
            sharpness=sharpness,
            jobs=jobs,
        )
    )


def reproduce(
    out: Out = Path("ladder"),
    quick: Annotated[
        bool, typer.Option("--quick", help="The same study, on a smaller task.")
    ] = False,
    seeds: Annotated[
        str | None, typer.Option(help="Training seeds.  [default: 0,1,2, two for cot; --quick: 0]")
    ] = None,
    jobs: Jobs = None,
) -> None:
    """Train and measure the paper's ladder of methods, and draw its figures.

    Exit status: 0 on success, 1 if a run failed, 2 for bad input.
    """
    process.when_stopped_say(_STOPPED)
    from keras_lss.api import comparing

    chosen = None if seeds is None else options.integers("--seeds", seeds)
    _show(comparing.reproduce(out, quick=quick, seeds=chosen, jobs=jobs))


def measure(
    model: options.Model,
    quick: bool = False,
    solved: Path | None = None,
    sharpened: Path | None = None,
    inside: Path | None = None,
) -> None:
    """What a worker of `reproduce` runs."""
    from keras_lss.api.comparing import measure_rung

    files = {"solved": solved, "sharpened": sharpened, "inside": inside}
    measure_rung(model, quick, {key: path for key, path in files.items() if path})


def _show(comparison: "Comparison") -> None:
    print(comparison.table, end="")
    pictures = ", ".join(f"{stem}.png" for stem in comparison.figures)
    print(f"wrote table.md, {pictures} and circuits.csv in {comparison.out}", file=sys.stderr)
    if comparison.failures:
        raise typer.Exit(1)
