"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from keras_lss.errors import InputError
from keras_lss.limits import MAX_NODES


class ShapeName(StrEnum):
    random = "random"
    chain = "chain"
    wide = "wide"


Model = Annotated[
    str, typer.Option(metavar="M", help="A shipped model's name, a run folder or a .keras file.")
]
AllowImport = Annotated[
    str | None,
    typer.Option(metavar="PATH", help="Consent to import this block, if the model names it."),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="SECTION.KEY=VALUE", help="Change a setting; repeatable."),
]
CircuitFile = Annotated[Path, typer.Argument(help="Text or JSON Lines; - is standard input.")]
Nodes = Annotated[int, typer.Option(min=1, max=MAX_NODES, help="Nodes in each circuit.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, a line for each result.")]
MaxIterations = Annotated[
    int | None, typer.Option(min=1, help="Give up after this many.  [default: nodes + 8]")
]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same circuits.")]
Shape = Annotated[ShapeName, typer.Option(help="The authors' random circuits, or an extreme.")]
Depth = Annotated[int | None, typer.Option(min=0, help="Make every circuit exactly this deep.")]


def integers(flag: str, text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"{flag} takes whole numbers with commas between, not {text!r}") from None


def check_output_file(flag: str, path: Path, *sources: Path) -> None:
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"{flag} {path}: expected a file in a folder that exists")
    if path.resolve() in {source.resolve() for source in sources}:
        raise InputError(f"{flag} {path}: would overwrite the circuit file")
