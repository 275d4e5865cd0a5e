"""`train`."""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from keras_lss.cli.startup import start_backend
from keras_lss.cli.tables import print_scores


def train(
    recipe: Annotated[str, typer.Argument(help="A TOML file, or a shipped recipe's name.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The run folder.  [default: runs/RECIPE-seedN]"),
    ] = None,
    seed: Annotated[int | None, typer.Option(help="In place of the recipe's seed.")] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="SECTION.KEY=VALUE", help="Change a setting; repeatable."),
    ] = None,
) -> None:
    """Train a recipe, or resume its run."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    from keras_lss.recipe.loading import load_recipe
    from keras_lss.training.run_folder import RunFolder

    settings = load_recipe(
        recipe, [*(overrides or []), *([] if seed is None else [f"seed={seed}"])]
    )
    folder = RunFolder(out or Path("runs", f"{Path(recipe).stem}-seed{settings.seed}"), settings)
    with folder.claim():
        if folder.metrics():
            print(f"{folder.path}: this run has finished, and is left as it is", file=sys.stderr)
        else:
            verb = "resuming" if folder.checkpoint.exists() else "training"
            print(f"{verb} in {folder.path}", file=sys.stderr)
            start_backend()
            from keras_lss.training import run

            run.train(folder)
            print(f"wrote {folder.model}; on validation circuits:", file=sys.stderr)
        print_scores(folder.metrics().get("validation", []))


def _stop(number: int, frame: object) -> None:
    """Leave at once: the folder is safe at every moment, and a backend may swallow an exception."""
    os.write(2, b"\nstopped; the same command resumes from the last checkpoint\n")
    os._exit(128 + number)
