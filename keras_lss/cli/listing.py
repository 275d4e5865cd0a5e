"""`list`."""

import json
from typing import Annotated

import typer

from keras_lss.cli import options
from keras_lss.runtime.shipped import description, shipped_models, shipped_recipes

_FIRST = (
    *("smoke", "tokens/ds_own", "ds_ec", "provable"),
    *("arrays", "sequences", "transformer", "graphs"),
    *("maze", "shortest_path", "sudoku", "bfs", "mis"),
)
_SUPERSEDED = (
    *("continuous", "continuous_hidden", "self_scheduled", "ds", "ds_own"),
    *("feedforward", "recurrent", "cot", "layout_nodes", "layout_tokens"),
)
_HEADINGS = {
    "first": "Start here",
    "other": "Your own operators, and netlists",
    "tokens": "The paper's study, on the paper's model",
    "ladder": "The same study, on our variant",
    "chomsky": "The Chomsky suite, with symbols that the model makes up",
    "transformer": "Sequences, on the paper's recurrent Transformer",
    "paper": "At the authors' sizes, for a GPU",
    "base": "What other recipes extend",
    "superseded": "Superseded by the studies above",
}
_HIDDEN = ("base", "superseded")


def list_shipped(
    every: Annotated[bool, typer.Option("--all", help="Also the superseded ones.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show the shipped recipes, and which of them come trained. --json shows them all."""
    recipes, models = shipped_recipes(), shipped_models()
    if as_json:
        for name, path in recipes.items():
            about = {"model": name in models, "about": description(path), "group": _group(name)}
            print(json.dumps({"name": name, **about}))
        return
    width = max(map(len, recipes)) + 2
    for group, heading in _HEADINGS.items():
        if every or group not in _HIDDEN:
            print(f"{heading}:")
            for name in dict.fromkeys((*_FIRST, *recipes)):
                if name in recipes and _group(name) == group:
                    trained = "trained" * (name in models)
                    print(f"  {name:<{width}}{trained:<9}{description(recipes[name])}")
    if not every:
        print("`keras-lss list --all` adds the superseded recipes, which still work.")


def _group(name: str) -> str:
    family, _, last = name.rpartition("/")
    if name in _FIRST or name in _SUPERSEDED:
        return "first" if name in _FIRST else "superseded"
    return "base" if last == "base" else family or "other"
