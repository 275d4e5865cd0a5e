"""All that only older recipes, models and programs need. They are converted here, on loading.

Formats 1 and 2 chose the anchor with the keys `state` and `carry`, and format 1 stored every key
of every kind of model. Both kept the embedding of the equations beside the block, and not in it.
"""

import re
import tomllib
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

# A model of circuits stores its task's keys beside its own, and any other under `task`.
_FLAT_TASK_KEYS = ("modulus", "operators", "max_operands", "tables")
_WITHOUT_VERSION_1_SETTINGS = ("lookup", "end_to_end")

# Shipped recipes whose settings were others before format 3, and the token models' before format 4.
_REVISED = re.compile(r"paper/\w+")
_HINTED = {"mark_definitions": True, "start_on_operands": True, "near_heads": 6, "num_heads": 4}
_HINTED |= {"key_context": 0, "keys_read_values": True, "length_scaling": False}
_FIRST_FRESH_SEED = 10
_DS_EC_STEPS = {"skewed": (900, 600), "uniform": (1500, 950), "self_correction": (1000, 600)}


def split_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """A model's stored settings, as the tables `task` and `model`."""
    flat = () if "task" in config else _FLAT_TASK_KEYS
    task = config.get("task", {key: config[key] for key in flat if key in config})
    model = {k: v for k, v in config.items() if k not in ("format", "task", *flat)}
    return {"task": task, "model": model}


def spec_attributes(task: Any, model: Any) -> dict[str, Any]:
    """Programs read a model's settings straight from its spec, as in `spec.modulus`."""
    flat = {
        key: getattr(task, key) for key in (*_FLAT_TASK_KEYS, "signature") if hasattr(task, key)
    }
    newer = {model.kind, getattr(model, "block", None)} & {*_WITHOUT_VERSION_1_SETTINGS}
    lacked = VERSION_1_SETTINGS if flat and not newer else {}
    derived = {key: getattr(model, key) for key in ("state", "carry") if hasattr(model, key)}
    return lacked | (flat or dict(task)) | dict(model) | derived


def _older_recipe(folder: Path, formats: bytes) -> Path | None:
    stored = folder / "recipe.toml"
    stamp = rb"format = [%b]\s" % formats
    return stored if stored.is_file() and re.match(stamp, stored.read_bytes()) else None


def earlier_edition(recipe: Any, folder: Path) -> Path | None:
    """The stored recipe of a run that began under a shipped name before that was revised."""
    if recipe == "arrays" and (stored := _older_recipe(folder, b"3")):
        task, model = (tomllib.loads(stored.read_text("utf-8"))[key] for key in ("task", "model"))
        return stored if (task["kind"], model.get("anchor")) == ("arrays", "hidden") else None
    revised = isinstance(recipe, str) and _REVISED.fullmatch(recipe)
    return _older_recipe(folder, b"12") if revised else None


def earlier_steps(recipe: Any, folder: Path) -> list[tuple[str, Any]]:
    """The overrides for a run that began under the longer `ds_ec`, or a token model with hints."""
    if hasattr(recipe.model, "mark_definitions") and (stored := _older_recipe(folder, b"3")):
        old = tomllib.loads(stored.read_text("utf-8"))
        kept = [(key, old["model"].get(key, value)) for key, value in _HINTED.items()]
        seed = [("seed", old["seed"])] * (recipe.seed == _FIRST_FRESH_SEED)
        return [*seed, *((f"model.{k}", v) for k, v in kept if hasattr(recipe.model, k))]
    text = stored.read_bytes() if (stored := _older_recipe(folder, b"12")) else b""
    return [
        (f"stages.{name}.steps", before)
        for name, (before, now) in _DS_EC_STEPS.items()
        if getattr(recipe.stages.get(name), "steps", None) == now
        and re.search(rf"\[stages\.{name}\]\s+steps = {before}\s".encode(), text)
    ]


def recipe_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Later formats only add keys, apart from those of `with_anchor`."""
    return {k: v for k, v in settings.items() if not (k == "format" and v in (1, 2, 3))}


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
