"""Options that several commands share."""

import re
from pathlib import Path
from typing import Annotated, Literal

import typer

from keras_lss.errors import InputError
from keras_lss.runtime.shipped import shipped_models, shipped_recipes


def model_option(help: str) -> object:
    return typer.Option(metavar="M", help=help, autocompletion=shipped_models)


Recipe = Annotated[
    str,
    typer.Argument(help="A TOML file, or a shipped recipe's name.", autocompletion=shipped_recipes),
]
Model = Annotated[str, model_option("A shipped model's name, a run folder or a .keras file.")]
AllowImport = Annotated[
    list[str] | None,
    typer.Option(metavar="PATH", help="Consent to import a part that the model names; repeatable."),
]
Sharpness = Annotated[
    float | None, typer.Option(help="A factor on attention logits, in place of the model's own.")
]
Leaves = Annotated[int | None, typer.Option(min=1, help="Leaves in each circuit.  [default: 6]")]
NetlistInputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        metavar="VALUE",
        help="A netlist's input: decimal, 0x… or 0b…, or NAME=VALUE; repeatable.",
    ),
]
Start = Annotated[str | None, typer.Option(metavar="X,Y", help="In a .map: where the path starts.")]
Goal = Annotated[str | None, typer.Option(metavar="X,Y", help="In a .map: where it ends.")]
Scenarios = Annotated[
    Path | None, typer.Option(metavar="FILE", help="For a .map: a .scen file, with a path a row.")
]
Source = Annotated[str | None, typer.Option(metavar="NODE", help="Where bfs starts in a graph.")]
Columns = Annotated[
    str | None,
    typer.Option(
        metavar="A,B", help="The two columns to read: an edge's ends, or text and answer."
    ),
]
Undirected = Annotated[
    bool, typer.Option("--undirected", help="Take a directed graph's edges as running both ways.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="SECTION.KEY=VALUE", help="Change a setting; repeatable."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, a line for each result.")]
MaxIterations = Annotated[
    int | None,
    typer.Option(min=1, help="Give up after this many.  [default: for a circuit, nodes + 8]"),
]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same circuits.")]
Shape = Annotated[
    Literal["random", "chain", "wide", "watts_strogatz", "delaunay"],
    typer.Option(help="Of the circuits; the last two are for graphs."),
]
Depth = Annotated[int | None, typer.Option(min=0, help="Make every circuit exactly this deep.")]


def integers(flag: str, text: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    if not all(re.fullmatch(r"[-+]?[0-9][0-9_]{0,17}(?<!_)", part) for part in parts):
        raise InputError(f"{flag} takes whole numbers with commas between, not {text!r}")
    if any(re.fullmatch(r"0[0-9]{2}", part) for part in parts[1:]):
        raise InputError(
            f"{flag} {text} is ambiguous: commas separate numbers here, so write 1024 for 1,024"
        )
    return [int(part.replace("_", "")) for part in parts]
