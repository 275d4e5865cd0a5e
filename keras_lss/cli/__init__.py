"""The `keras-lss` command. Commands import what they need when they run, to start quickly."""

import io
import os
import sys
from typing import Annotated

import typer

from keras_lss import __version__
from keras_lss.cli import circuits, comparing, deployment, inside, scoring, training
from keras_lss.errors import InputError, RunError, exit_status

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(training.train)
app.command()(circuits.solve)
app.command("eval")(scoring.evaluate)
app.command()(circuits.generate)
app.command()(comparing.compare)
app.command()(scoring.verify)
app.command()(inside.trace)
app.command()(inside.stress)
app.command()(inside.interpret)
app.command()(deployment.export)
app.command()(deployment.doctor)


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
    """Train a recurrent Transformer on small arithmetic circuits, and solve far larger ones."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            app()
        finally:
            sys.stdout.flush()
    except (InputError, RunError) as error:
        _fail(error)
    except OSError as error:
        # If standard output is what failed, do not let Python try it again on the way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):  # As under `| head`.
            sys.exit(1)
        _fail(error)


def _fail(error: Exception) -> None:
    print(f"error: {error}", file=sys.stderr)
    sys.exit(exit_status(error))
