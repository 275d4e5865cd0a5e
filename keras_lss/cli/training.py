"""`train`."""

import atexit
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from keras_lss.cli import options
from keras_lss.cli.startup import start_backend
from keras_lss.cli.tables import print_scores
from keras_lss.errors import InputError, RunError, exit_status
from keras_lss.shipped import recipe_name

if TYPE_CHECKING:
    from keras_lss.recipe.settings import Recipe
    from keras_lss.training.cluster import Cluster
    from keras_lss.training.run_folder import RunFolder


def train(
    recipe: Annotated[str, typer.Argument(help="A TOML file, or a shipped recipe's name.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The run folder.  [default: runs/RECIPE-seedN]"),
    ] = None,
    seed: Annotated[int | None, typer.Option(help="In place of the recipe's seed.")] = None,
    overrides: options.Overrides = None,
    devices: Annotated[
        int, typer.Option(min=1, max=256, help="Split each batch over this many, in each process.")
    ] = 1,
    processes: Annotated[int, typer.Option(min=1, help="How many share the run (JAX only).")] = 1,
    rank: Annotated[int, typer.Option(min=0, help="Which process this is; 0 writes.")] = 0,
    coordinator: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Where rank 0 listens.")
    ] = None,
) -> None:
    """Train a recipe, or resume its run."""
    _stop_on_signals()
    from keras_lss.recipe.loading import load_recipe
    from keras_lss.training.cluster import Cluster
    from keras_lss.training.run_folder import RunFolder

    settings = load_recipe(
        recipe, [*(overrides or []), *([] if seed is None else [f"seed={seed}"])]
    )
    cluster = Cluster(devices, processes, rank, coordinator)
    cluster.check(settings)
    if rank:
        with _joined(cluster, settings):
            from keras_lss.training import run

            if not run.announce(settings, finished=False):
                run.follow(settings, cluster)
        return

    folder = RunFolder(out or Path("runs", f"{recipe_name(recipe)}-seed{settings.seed}"), settings)
    with folder.claim():
        _lead(folder, cluster)
        print_scores(folder.metrics().get("validation", []))


def _lead(folder: "RunFolder", cluster: "Cluster") -> None:
    if finished := bool(folder.metrics()):
        print(f"{folder.path}: this run has finished, and is left as it is", file=sys.stderr)
        if cluster.processes == 1:
            return
    else:
        verb = "resuming" if folder.checkpoint.exists() else "training"
        print(f"{verb} in {folder.path}", file=sys.stderr)
    with _joined(cluster, folder.recipe):
        from keras_lss.training import run

        if not run.announce(folder.recipe, finished):
            run.train(folder, cluster)
            print(f"wrote {folder.model}; on validation circuits:", file=sys.stderr)


@contextmanager
def _joined(cluster: "Cluster", recipe: "Recipe") -> Iterator[None]:
    start_backend(cluster, recipe.model)
    try:
        yield
    except (InputError, RunError) as error:
        if cluster.processes > 1:  # On its way out, JAX would wait minutes for the others.
            atexit.register(os._exit, exit_status(error))
        raise


def _stop_on_signals() -> None:
    """Leave at once: the folder is safe at every moment, and a backend may swallow an exception."""

    def stop(number: int, frame: object) -> None:
        os.write(2, b"\nstopped; the same command resumes from the last checkpoint\n")
        os._exit(128 + number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
