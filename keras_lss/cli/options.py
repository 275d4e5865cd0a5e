"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from keras_lss.limits import MAX_NODES


class ShapeName(StrEnum):
    random = "random"
    chain = "chain"
    wide = "wide"


Model = Annotated[
    str, typer.Option(metavar="M", help="A shipped model's name, a run folder or a .keras file.")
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
