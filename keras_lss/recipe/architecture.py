"""From the keys of a [model] table to the typed table that they describe."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from keras_lss.recipe.model_tables import (
    ChainOfThoughtModel,
    EndToEndModel,
    FixedDepthModel,
    FixedDepthTokenModel,
    LookupModel,
    ModelTable,
    NodeModel,
    TokenModel,
    UserBlockModel,
)

# By kind, and by block or else layout.
_TABLES: dict[tuple[str, str], type[ModelTable]] = {
    ("latent", "nodes"): NodeModel,
    ("latent", "tokens"): TokenModel,
    ("latent", "lookup"): LookupModel,
    ("latent", "user"): UserBlockModel,
    ("end_to_end", "nodes"): EndToEndModel,
    ("fixed_depth", "nodes"): FixedDepthModel,
    ("fixed_depth", "tokens"): FixedDepthTokenModel,
    ("cot", "tokens"): ChainOfThoughtModel,
}
_ANCHORS = {
    "argmax": {"state": "discrete", "carry": "hidden"},
    "softmax": {"state": "continuous", "carry": "softmax"},
    "hidden": {"state": "continuous", "carry": "hidden"},
}

# Every key of any table. Version 1 stored them all, with these values where they had no effect.
DEFAULTS: dict[str, Any] = {
    key: field.default for table in _TABLES.values() for key, field in table.model_fields.items()
} | {"kind": "latent", "layout": "nodes", "block": None}


def respelled(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Put a built-in anchor's or layout's name as the keys under which it is stored."""
    keys = dict(keys)
    if isinstance(anchor := keys.get("anchor"), str) and anchor in _ANCHORS:
        keys |= _ANCHORS[anchor] | {"anchor": None}
    if keys.get("block") in ("nodes", "tokens"):
        keys |= {"layout": keys["block"], "block": None}
    return keys


def model_table(keys: Any) -> Any:
    if not isinstance(keys, Mapping):
        return keys
    keys = respelled(keys)
    kind, layout, block = (keys.get(key, DEFAULTS[key]) for key in ("kind", "layout", "block"))
    kinds = list(dict.fromkeys(kind for kind, _ in _TABLES))
    if kind not in kinds:
        raise ValueError(f"kind is one of {', '.join(kinds)}, not {kind!r}")
    if layout not in ("nodes", "tokens"):
        raise ValueError(f"layout is nodes or tokens, not {layout!r}")
    variant = layout
    if block is not None and (kind, layout) == ("latent", "nodes"):
        variant = "lookup" if block == "lookup" else "user"
    if (kind, variant) not in _TABLES:
        raise ValueError(f'{kind} needs layout = "{"tokens" if layout == "nodes" else "nodes"}"')

    table = _TABLES[kind, variant]
    for key in [key for key in keys if key in DEFAULTS and key not in table.model_fields]:
        # Otherwise a comparison over such a key would train one model several times.
        if keys.pop(key) != DEFAULTS[key]:
            raise ValueError(f"{key} has no effect with {table.title}")
    return table.model_validate(keys)


Architecture = Annotated[SerializeAsAny[ModelTable], BeforeValidator(model_table)]
