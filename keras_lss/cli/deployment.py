"""`export` and `doctor`."""

import json
import math
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from keras_lss.cli import options
from keras_lss.errors import InputError, RunError
from keras_lss.runtime.shipped import DEFAULT_MODEL
from keras_lss.runtime.startup import describe_environment, start_backend, unused_gpu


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
        typer.Option(
            min=1, max=2**31 - 1, help="Stop any example after this many.  [default: as solve does]"
        ),
    ] = None,
    allow_import: options.AllowImport = None,
) -> None:
    """Write a TensorFlow SavedModel with the whole solving loop inside."""
    from keras_lss.opening import Opened
    from keras_lss.runtime.files import refuse_occupied

    refuse_occupied(out)
    opened = Opened(model, allow_import)
    unit = opened.spec.task.unit
    if max_size and max_size > (most := opened.spec.architecture.most_positions):
        raise InputError(f"--max-{unit} {max_size} is over the model's limit of {most:,}")

    # From JAX the graph would be bound to one platform, and could not parse strings.
    os.environ["KERAS_BACKEND"] = "tensorflow"
    solver = opened.latent("export")
    from keras_lss.serving.export import export as write

    max_size, max_iterations, compared = write(solver, out, max_size, max_iterations)
    print(
        f"wrote {out}, for up to {max_size} {unit} and {max_iterations} iterations; "
        f"it agrees with `solve` in {compared} trials",
        file=sys.stderr,
    )


def doctor(as_json: options.Json = False) -> None:
    """Print versions and devices, and take a training step."""
    start_backend()
    from keras_lss.recipe.loading import load_recipe
    from keras_lss.runtime.shipped import shipped_recipes
    from keras_lss.training.fitting import make_trainer
    from keras_lss.training.run import fit_steps

    report = describe_environment()
    if advice := unused_gpu():
        report["unused_gpu"] = advice
        print(f"warning: {advice}", file=sys.stderr)
    if not as_json:  # Before the step, so that it shows even if the step fails.
        for key, value in {
            "backend": report["backend"],
            **report["versions"],
            **report["hardware"],
        }.items():
            print(f"{key:<14}{', '.join(value) if isinstance(value, list) else value}", flush=True)

    recipe, device = load_recipe(shipped_recipes()["smoke"]), report["hardware"]["devices"][0]
    try:
        loss = float(fit_steps(make_trainer(recipe), recipe, range(1))["loss"])
    except Exception as error:  # Drivers fail in many ways, and naming them is this command's job.
        raise RunError(f"the training step on {device} failed: {error}") from None
    if not math.isfinite(loss):
        raise RunError(f"the training step on {device} gave a loss of {loss}")
    if as_json:
        print(json.dumps(report | {"training_step": {"device": device, "loss": loss}}))
    else:
        print(f"training step ok on {device}, loss {loss:.3f}")
