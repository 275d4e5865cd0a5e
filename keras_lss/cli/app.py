"""The list of commands. Each imports what it needs when it runs, to start quickly."""

from typing import Annotated

import typer

from keras_lss import __version__
from keras_lss.cli import (
    comparing,
    deployment,
    inside,
    listing,
    proving,
    scoring,
    simulating,
    solving,
    tracing,
    training,
)

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(solving.solve)
app.command()(training.train)
app.command("eval")(scoring.evaluate)
app.command()(solving.generate)
app.command()(comparing.compare)
app.command()(comparing.reproduce)
app.command(hidden=True)(comparing.work)
app.command()(proving.prove)
app.command()(proving.verify)
app.command()(simulating.simulate)
app.command()(tracing.trace)
app.command()(inside.stress)
app.command()(inside.interpret)
app.command()(deployment.export)
app.command("list")(listing.list_shipped)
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
    """Train a recurrent network on small circuits, mazes or arrays, and solve far larger ones."""
