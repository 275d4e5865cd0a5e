"""Recipes and models' settings of formats 1 to 4, as today's. No backend.

Formats 1 and 2 chose the anchor with the keys `state` and `carry`. Up to format 4, a model kept its
task's keys beside its own, `layout` could name the block, `transformer` was another network, and
some defaults differed. The folder `recipes` holds the shipped recipes of format 4 that have since
been revised or removed.
"""

import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from keras_lss.errors import InputError

Keys = dict[str, Any]
_KERAS_KEYS = ("name", "trainable", "dtype", "autocast")
_FLAT_TASK_KEYS = ("modulus", "operators", "max_operands", "tables")
_OLD_DEFAULTS: dict[str, Keys] = {
    "tape": {"anchor": "argmax"},
    "factors": {"mark_definitions": True, "start_on_operands": True},
    "deberta": {"mark_definitions": True},
}
# What `ds_ec` was before format 3, and the token models before format 4.
_DS_EC_STEPS = {"skewed": (900, 600), "uniform": (1500, 950), "self_correction": (1000, 600)}
_HINTED = {"mark_definitions": True, "start_on_operands": True, "near_heads": 6, "num_heads": 4}
_HINTED |= {"key_context": 0, "keys_read_values": True, "length_scaling": False}
_FIRST_FRESH_SEED = 10


def is_old(stamp: object) -> bool:
    return stamp in (1, 2, 3, 4)


def model_tables(config: Mapping[str, Any]) -> Keys:
    """A model's stored settings, as the tables `task` and `model`."""
    if "model" in config:
        return {"task": config.get("task", {}), "model": config["model"]}
    flat = () if "task" in config else _FLAT_TASK_KEYS
    task = config.get("task", {key: config[key] for key in flat if key in config})
    model = {
        k: v
        for k, v in config.items()
        if k not in ("format", "task", *flat, *_KERAS_KEYS) and v is not None
    }
    return {"task": task, "model": _merged_model(_respelled(model, old=True), old=True)}


def old_edition(name: str | Path) -> Path | None:
    """The shipped recipe of this name in format 4, if today's is another."""
    path = Path(__file__).parent / "recipes" / f"{name}.toml"
    return path if re.fullmatch(r"\w+(/\w+)?", str(name)) and path.is_file() else None


def recipe_file(settings: Keys) -> Keys:
    """One file's keys in today's spelling. A file without a stamp may use either."""
    if not ((old := is_old(stamp := settings.get("format"))) or stamp is None):
        return settings
    variants = settings.get("with_anchor")
    for tables in (settings, *(variants.values() if isinstance(variants, dict) else ())):
        if isinstance(tables, dict) and isinstance(tables.get("model"), dict):
            tables["model"] = _respelled(tables["model"], old)
    _drop(settings.get("stages"), "sample_tokens")  # Every token is now updated at every step.
    return settings


def merged_recipe(settings: Keys, old: bool) -> Keys:
    """A recipe, merged with what it extends. `old` says that it is of an earlier format."""
    settings = {
        key: value for key, value in settings.items() if not (key == "format" and is_old(value))
    }
    if isinstance(settings.get("model"), dict):
        settings["model"] = _merged_model(settings["model"], old)
    if old and isinstance(validation := settings.get("validation", {}), dict):
        settings["validation"] = {"hold_out": 0.0, "beyond": 0} | validation
    return settings


def _respelled(keys: Keys, old: bool) -> Keys:
    keys = dict(keys)
    state, carry = keys.pop("state", None), keys.pop("carry", None)
    if state not in (None, "discrete", "continuous") or carry not in (None, "hidden", "softmax"):
        raise InputError("model.state and model.carry are replaced by model.anchor")
    if "anchor" in keys:  # With a user's anchor, `state` only chose the stopping rule.
        if state == "continuous" and "." in str(keys["anchor"]):
            keys.setdefault("stopping", "none_empty")
    elif state or carry:
        keys["anchor"] = "argmax" if state == "discrete" else carry or "hidden"
    if old and keys.get("block") == "transformer":
        keys["block"] = "old_transformer"
    if keys.get("block") in ("nodes", "tokens"):
        keys["layout"] = keys["block"]
    return keys


def _merged_model(keys: Keys, old: bool) -> Keys:
    keys = dict(keys)
    if keys.get("kind", "latent") != "latent":
        if keys.get("anchor") == "argmax":  # Format 1 stored every key of every kind of model.
            del keys["anchor"]
    elif keys.pop("layout", None) == "tokens" and keys.get("block", "nodes") == "nodes":
        keys["block"] = "tokens"
    return _OLD_DEFAULTS.get(str(keys.get("block")), {}) | keys if old else keys


def _drop(table: object, key: str) -> None:
    if isinstance(table, dict):
        table.pop(key, None)
        for inner in table.values():
            _drop(inner, key)


def as_begun(
    load: Callable[..., Any], source: object, changes: list[tuple[str, Any]], folder: Path
) -> Any:
    """The recipe as it was when the run in `folder` began, if an earlier release began it."""
    stored = folder / "recipe.toml"
    try:
        old = tomllib.loads(stored.read_text("utf-8"))
        stamp, kind, model = old["format"], old["task"].get("kind"), old["model"]
    except (OSError, ValueError, KeyError):
        return None
    if not is_old(stamp):
        return None
    hidden_arrays = (source, stamp, kind, model.get("anchor")) == ("arrays", 3, "arrays", "hidden")
    if hidden_arrays or (
        stamp < 3 and isinstance(source, str) and re.fullmatch(r"paper/\w+", source)
    ):
        return load(stored, changes)
    recipe, kept = load(source, changes, earlier=True), []
    if stamp == 3 and hasattr(recipe.model, "mark_definitions"):
        kept = [("seed", old["seed"])] * (recipe.seed == _FIRST_FRESH_SEED)
        kept += [
            (f"model.{k}", model.get(k, v)) for k, v in _HINTED.items() if hasattr(recipe.model, k)
        ]
    for name, (before, now) in _DS_EC_STEPS.items() if stamp < 3 else ():
        steps = (
            old["stages"].get(name, {}).get("steps"),
            getattr(recipe.stages.get(name), "steps", None),
        )
        kept += [(f"stages.{name}.steps", before)] * (steps == (before, now))
    return load(source, [*kept, *changes], earlier=True)
