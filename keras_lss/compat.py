"""All that only older recipes, models and programs need. They are converted here, on loading.

Formats 1 and 2 chose the anchor with the keys `state` and `carry`, and format 1 stored every key
of every kind of model. Both kept the embedding of the equations beside the block, and not in it.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_lss.errors import InputError

_ANCHORS = {
    "argmax": {"state": "discrete", "carry": "hidden"},
    "softmax": {"state": "continuous", "carry": "softmax"},
    "hidden": {"state": "continuous", "carry": "hidden"},
}

# The `spec` of a model of format 1 had all of these, whether or not they had an effect on it.
VERSION_1_SETTINGS = {
    **{"layout": "nodes", "state": "discrete", "carry": "hidden", "sharpness": 4.0},
    **{"num_heads": 4, "key_dim": 32, "value_dim": 24, "num_mlps": 4, "mlp_dim": 192},
    **{"num_layers": 4, "window": 64, "dropout": 0.0, "num_repeats": 1, "rotary": False},
    **{"block": None, "block_options": None},
}

# Shipped recipes whose settings were others before format 3.
_REVISED = re.compile(r"paper/\w+")
_DS_EC_STEPS = {"skewed": (900, 600), "uniform": (1500, 950), "self_correction": (1000, 600)}


def _older_recipe(folder: Path) -> Path | None:
    stored = folder / "recipe.toml"
    return (
        stored if stored.is_file() and re.match(rb"format = [12]\s", stored.read_bytes()) else None
    )


def earlier_edition(recipe: Any, folder: Path) -> Path | None:
    """The stored recipe of a run that began under a shipped name before that was revised."""
    return _older_recipe(folder) if isinstance(recipe, str) and _REVISED.fullmatch(recipe) else None


def earlier_steps(recipe: Any, folder: Path) -> list[tuple[str, int]]:
    """The overrides for a run that began under the longer `ds_ec`, or a recipe that extends it."""
    text = stored.read_bytes() if (stored := _older_recipe(folder)) else b""
    return [
        (f"stages.{name}.steps", before)
        for name, (before, now) in _DS_EC_STEPS.items()
        if getattr(recipe.stages.get(name), "steps", None) == now
        and re.search(rf"\[stages\.{name}\]\s+steps = {before}\s".encode(), text)
    ]


def recipe_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Later formats only add keys, apart from those of `with_anchor`."""
    return {k: v for k, v in settings.items() if not (k == "format" and v in (1, 2))}


def respelled(keys: Mapping[str, Any]) -> dict[str, Any]:
    """One source's [model] keys, in the spelling in which sources merge.

    A built-in anchor stands as `state` and `carry`, so that either spelling overrides the other.
    """
    keys = dict(keys)
    if isinstance(anchor := keys.get("anchor"), str) and anchor in _ANCHORS:
        for key, implied in _ANCHORS[anchor].items():
            if keys.get(key, implied) != implied:
                raise InputError(
                    f"model.{key} = {keys[key]!r} conflicts with model.anchor = {anchor!r}; "
                    "set the anchor alone"
                )
        keys |= _ANCHORS[anchor] | {"anchor": None}
    if keys.get("block") in ("nodes", "tokens"):
        keys |= {"layout": keys["block"], "block": None}
    return keys


def with_anchor(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Merged [model] keys, with `anchor` and `stopping` in place of `state` and `carry`."""
    keys = {key: value for key, value in respelled(keys).items() if value is not None}
    state, carry = keys.pop("state", "discrete"), keys.pop("carry", "hidden")
    if state not in ("discrete", "continuous"):
        raise ValueError(f"state is 'discrete' or 'continuous', not {state!r}")
    if carry not in ("hidden", "softmax"):
        raise ValueError(f"carry is 'hidden' or 'softmax', not {carry!r}")
    if state == "continuous":
        return ({"stopping": "none_empty"} if "anchor" in keys else {"anchor": carry}) | keys
    if carry != "hidden":
        raise ValueError("carry has no effect with a discrete state")
    return keys


def state_of(table: Any) -> str:
    """With a user's anchor, `state` only chose the stopping rule."""
    by_rule = "continuous" if table.stopping == "none_empty" else "discrete"
    return _ANCHORS.get(table.anchor, {"state": by_rule})["state"]


def carry_of(table: Any) -> str:
    return "softmax" if table.anchor == "softmax" else "hidden"


def expect_old_weights(model: Any, stored_format: Any) -> None:
    """Let Keras find the equations' embedding where formats 1 and 2 kept it: on the model."""
    for name in ("node_embedding", "token_embedding") if stored_format in (1, 2) else ():
        if embedding := getattr(getattr(model, "block", None), name, None):
            model.old_embedding = embedding


def forget_old_weights(model: Any) -> None:
    if hasattr(model, "old_embedding"):
        del model.old_embedding
