"""`train`."""

import atexit
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from keras_lss.cli import options, process
from keras_lss.cli.scoring import ScoreTable
from keras_lss.errors import InputError, RunError, exit_status
from keras_lss.runtime import progress
from keras_lss.runtime.machine import Cluster


def train(
    recipe: Annotated[
        str,
        typer.Argument(
            help="A TOML file, or a shipped recipe's name.", autocompletion=options.complete_recipe
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The run folder.  [default: runs/RECIPE-seedN]"),
    ] = None,
    seed: Annotated[int | None, typer.Option(help="In place of the recipe's seed.")] = None,
    steps: Annotated[
        int | None,
        typer.Option(min=1, help="Scale the stages and the warm-up to this many steps in all."),
    ] = None,
    tries: Annotated[
        int | None,
        typer.Option(min=1, help="Train up to this often, while validation falls short."),
    ] = None,
    overrides: options.Overrides = None,
    init: Annotated[str | None, options.model_option("Start from this model's weights.")] = None,
    data: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Train on the examples in this file or folder."),
    ] = None,
    columns: options.Columns = None,
    workers: Annotated[
        int | None,
        typer.Option(
            min=0, max=256, help="Processes that draw batches.  [default: spare cores, on a GPU]"
        ),
    ] = None,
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
    process.when_stopped_say("stopped; the same command resumes from the last checkpoint")
    from keras_lss.training import api as training

    cluster = Cluster(devices, processes, rank, coordinator)
    flags = {
        "seed": seed,
        "steps": steps,
        "tries": tries,
        "init": init,
        "data": data,
        "columns": columns,
    }
    plan = training.plan_run(recipe, overrides, cluster=cluster, workers=workers, out=out, **flags)
    try:
        if rank:
            training.follow(plan)
            return
        run = training.lead(plan, training.folder_for(recipe, plan, out))
    except (InputError, RunError) as error:
        jax = sys.modules.get("jax")
        if jax and jax.distributed.is_initialized():  # On its way out, it waits for the others.
            atexit.register(os._exit, exit_status(error))
        raise
    sets = (score.get("file", "new examples") for score in run.metrics.get("validation", []))
    scored = ", and then ".join(dict.fromkeys(sets))
    progress.say(f"the model is in {run.path}" + f"; on {scored}:" * bool(scored))
    table = ScoreTable(run.recipe.task)
    for score in run.metrics.get("validation", []):
        table.add(score)
    if run.verdict:
        print(run.verdict)
