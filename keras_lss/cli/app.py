"""The list of commands, and those that neither solve nor score.

Each command imports what it needs when it runs, to start quickly.
"""

import atexit
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from keras_lss import __version__
from keras_lss.cli import inside, options, proving, scoring, solving
from keras_lss.errors import InputError, RunError, exit_status
from keras_lss.runtime import progress
from keras_lss.runtime.files import refuse_occupied
from keras_lss.runtime.machine import MAX_ITERATIONS, Cluster
from keras_lss.runtime.shipped import DEFAULT_MODEL, description, shipped_models, shipped_recipes
from keras_lss.runtime.startup import describe_environment, start_backend, unused_gpu

_HEADINGS = {  # By the recipes' folder.
    "": "Circuits, graphs, grids and your own data",
    "tokens": "The paper's study, on the paper's model",
    "ladder": "The same study, on our variant",
    "chomsky": "The Chomsky suite, with symbols that the model makes up",
    "transformer": "Sequences, on the paper's recurrent Transformer",
    "paper": "At the authors' sizes, for a GPU",
}

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(solving.solve)
app.command("eval")(scoring.evaluate)
app.command()(solving.generate)
app.command()(scoring.compare)
app.command()(scoring.reproduce)
app.command(hidden=True)(scoring.work)
app.command()(proving.prove)
app.command()(proving.verify)
app.command()(solving.simulate)
app.command()(inside.trace)
app.command()(inside.stress)
app.command()(inside.interpret)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"keras-lss {__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Train a recurrent network on small examples of a task, and solve far larger ones."""


@app.command()
def train(
    recipe: options.Recipe,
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
    from keras_lss.training import api as training

    cluster = Cluster(devices, processes, rank, coordinator)
    keys = {"seed": seed, "tries": tries, "init": init, "data": data, "columns": columns}
    plan = training.plan_run(
        recipe, overrides, out, steps=steps, workers=workers, cluster=cluster, keys=keys
    )
    try:
        if rank:
            training.follow(plan)
            return
        run = training.lead(plan)
    except (InputError, RunError) as error:
        jax = sys.modules.get("jax")
        if jax and jax.distributed.is_initialized():  # On its way out, it waits for the others.
            atexit.register(os._exit, exit_status(error))
        raise
    scores, table = run.metrics.get("validation", []), scoring.ScoreTable(run.recipe.task)
    scored = ", and then ".join(dict.fromkeys(s.get("file", "new examples") for s in scores))
    progress.say(f"the model is in {run.path}" + f"; on {scored}:" * bool(scored))
    for score in scores:
        table.add(score)
    if run.verdict:
        print(run.verdict)


@app.command()
def export(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    model: options.Model = DEFAULT_MODEL,
    max_size: Annotated[
        int | None,
        typer.Option(
            "--max-nodes",
            "--max-cells",
            min=1,
            help="Refuse larger examples.  [default: up to 4096 nodes, or 262144 cells]",
        ),
    ] = None,
    max_iterations: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_ITERATIONS, help="The most iterations.  [default: as solve]"),
    ] = None,
    allow_import: options.AllowImport = None,
) -> None:
    """Write a TensorFlow SavedModel with the whole solving loop inside."""
    from keras_lss.storage import Opened

    refuse_occupied(out)
    opened = Opened(model, allow_import)
    unit, most = opened.spec.task.unit, opened.spec.architecture.most_positions
    if max_size and max_size > most:
        raise InputError(f"--max-{unit} {max_size} is over the model's limit of {most:,}")

    # From JAX the graph would be bound to one platform, and could not parse strings.
    os.environ["KERAS_BACKEND"] = "tensorflow"
    solver = opened.latent("export")
    from keras_lss.export import export as write

    max_size, max_iterations, compared = write(solver, out, max_size, max_iterations)
    print(
        f"wrote {out}, for up to {max_size} {unit} and {max_iterations} iterations; "
        f"it agrees with `solve` on {compared} requests",
        file=sys.stderr,
    )


@app.command("list")
def list_shipped(
    every: Annotated[bool, typer.Option("--all", help="Also those that others extend.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show the shipped recipes, and which of them come trained. --json shows them all."""
    recipes, models = shipped_recipes(), shipped_models()
    width, group = max(map(len, recipes)) + 2, None
    for name, path in recipes.items():
        family, _, last = name.rpartition("/")
        if as_json:
            print(json.dumps({"name": name, "model": name in models, "about": description(path)}))
        elif every or last != "base":
            if family != group:
                print(f"{_HEADINGS.get(family, family)}:")
                group = family
            print(f"  {name:<{width}}{'trained' * (name in models):<9}{description(path)}")


@app.command()
def recipe(recipe: options.Recipe, overrides: options.Overrides = None) -> None:
    """Print a recipe as TOML, with all that it extends and every default."""
    from keras_lss.recipe.loading import load_recipe, to_toml

    print(to_toml(load_recipe(recipe, overrides or ())), end="")


@app.command()
def doctor(as_json: options.Json = False) -> None:
    """Print versions and devices, and take a training step."""
    start_backend()
    from keras.callbacks import LambdaCallback

    from keras_lss.training.api import train

    report = describe_environment()
    if advice := unused_gpu():
        report["unused_gpu"] = advice
    if not as_json:  # Before the step, so that it shows even if the step fails.
        facts = {"backend": report["backend"], **report["versions"], **report["hardware"]}
        for key, value in facts.items():
            print(f"{key:<14}{', '.join(value) if isinstance(value, list) else value}", flush=True)

    device, logs = report["hardware"]["devices"][0], {}
    listener = LambdaCallback(on_epoch_end=lambda _, scalars: logs.update(scalars))
    one_step = {"stages.all.steps": 1, "validation.sizes": []}
    try:
        with tempfile.TemporaryDirectory() as out:
            train("smoke", out, overrides=one_step, callbacks=[listener], verbose=False)
    except Exception as error:  # Drivers fail in many ways, and naming them is this command's job.
        raise RunError(f"the training step on {device} failed: {error}") from None
    step = {"device": device, "loss": float(logs["loss"])}
    said = "training step ok on {device}, loss {loss:.3f}".format(**step)
    print(json.dumps(report | {"training_step": step}) if as_json else said)
