"""Every built-in task and block, by the name that a recipe gives it.

Each is imported when a recipe names it, so reading one starts no backend.
"""

from collections.abc import Collection, Mapping
from functools import cache
from pkgutil import resolve_name
from typing import Any

from keras_lss import compat
from keras_lss.errors import InputError
from keras_lss.recipe.models import ModelTable
from keras_lss.recipe.table import Table, is_import_path

_CIRCUITS = "keras_lss.tasks.circuits"
_GRAPHS = "keras_lss.tasks.graphs"

TASKS = {
    "circuits": f"{_CIRCUITS}.task.CircuitTask",
    "arrays": "keras_lss.tasks.arrays.Arrays",
    "open_ended": "keras_lss.tasks.arrays.OpenEnded",
    "text": "keras_lss.tasks.text.Text",
    "maze": "keras_lss.tasks.grids.maze.Maze",
    "shortest_path": "keras_lss.tasks.grids.shortest_path.ShortestPath",
    "sudoku": "keras_lss.tasks.grids.sudoku.Sudoku",
    "chomsky": "keras_lss.tasks.chomsky.Chomsky",
    "graphs": f"{_GRAPHS}.given.Graphs",
    "bfs": f"{_GRAPHS}.algorithms.BreadthFirst",
    "mis": f"{_GRAPHS}.algorithms.IndependentSet",
}
_TASK_TABLES = {"circuits": f"{_CIRCUITS}.settings.CircuitTable"}
_USUAL_TASK_TABLE = "keras_lss.core.settings.ClassTable"

# Each one's [model] table, which names its layers and the fields that it needs.
BLOCKS = {
    "local": "keras_lss.recipe.blocks.LocalModel",
    "tape": "keras_lss.recipe.blocks.TapeModel",
    "transformer": "keras_lss.recipe.blocks.TransformerModel",
    "candidates": "keras_lss.recipe.blocks.CandidateModel",
    "graph": f"{_GRAPHS}.settings.GraphModel",
    "factors": f"{_CIRCUITS}.models.FactorModel",
    "deberta": f"{_CIRCUITS}.models.DebertaModel",
    "nodes": f"{_CIRCUITS}.models.NodeModel",
    "tokens": f"{_CIRCUITS}.models.TokenModel",
    "lookup": f"{_CIRCUITS}.models.LookupModel",
}
_BASELINES = {  # By kind and layout.
    ("end_to_end", "nodes"): f"{_CIRCUITS}.models.EndToEndModel",
    ("fixed_depth", "nodes"): f"{_CIRCUITS}.models.FixedDepthModel",
    ("fixed_depth", "tokens"): f"{_CIRCUITS}.models.FixedDepthTokenModel",
    ("cot", "tokens"): f"{_CIRCUITS}.models.ChainOfThoughtModel",
}
_OWN_BLOCK = "keras_lss.recipe.blocks.OwnBlockModel"


def task_class(kind: object) -> Any:
    """`None` for a user's task, which is imported only with consent."""
    return resolve_name(TASKS[kind]) if isinstance(kind, str) and kind in TASKS else None


def task_table(keys: Any) -> Any:
    """The checked [task] table."""
    if isinstance(keys, Table):
        return keys
    kind = keys.get("kind", "circuits") if isinstance(keys, Mapping) else None
    return resolve_name(_TASK_TABLES.get(str(kind), _USUAL_TASK_TABLE)).model_validate(keys)


def model_table(keys: Any, task: Any) -> Any:
    """The checked [model] table of a model whose [task] table is `task`."""
    if not isinstance(keys, Mapping):
        return keys
    keys, family = compat.with_anchor(keys), task_class(task.kind)
    table = _table_of(keys, task)
    if family:
        refuse_missing_fields(table, family.input_fields)
    for key in [key for key in keys if key in _defaults() and key not in table.model_fields]:
        # Otherwise a comparison over such a key would train one model several times.
        if keys.pop(key) != _defaults()[key] and not table.ignores_other_keys:
            raise ValueError(f"{key} has no effect with {table.title}")
    return table.model_validate(keys)


def refuse_missing_fields(table: type[ModelTable], fields: Collection[str]) -> None:
    if missing := [field for field in table.needs if field not in fields]:
        fitting = [
            name for name, path in BLOCKS.items() if {*resolve_name(path).needs} <= {*fields}
        ]
        raise InputError(
            f"{table.title} needs the input field {missing[0]!r}, and this task has "
            f"{', '.join(fields)}; model.block can be {', '.join(fitting)}"
        )


def _table_of(keys: dict[str, Any], task: Any) -> type[ModelTable]:
    kind, layout, block = keys.get("kind", "latent"), keys.get("layout"), keys.get("block")
    kinds = ["latent", *dict.fromkeys(kind for kind, _ in _BASELINES)]
    if kind not in kinds:
        raise ValueError(f"kind is one of {', '.join(kinds)}, not {kind!r}")
    if layout not in (None, "nodes", "tokens"):
        raise ValueError(f"layout is nodes or tokens, not {layout!r}")
    if kind != "latent":
        if (kind, layout or "nodes") not in _BASELINES:
            raise ValueError(
                f'{kind} needs layout = "{"nodes" if layout == "tokens" else "tokens"}"'
            )
        return resolve_name(_BASELINES[kind, layout or "nodes"])
    if block in ("factors", "deberta"):  # They read tokens, whatever the layout.
        keys.pop("layout", None)
    elif layout == "tokens" or block is None:
        block = layout or getattr(task_class(task.kind), "default_block", "local")
    if isinstance(block, str) and block in BLOCKS:
        return resolve_name(BLOCKS[block])
    if isinstance(block, str) and is_import_path(block):
        return task.own_block_table or resolve_name(_OWN_BLOCK)
    raise ValueError(f"block is {', '.join(BLOCKS)} or an import path, not {block!r}")


@cache
def _defaults() -> dict[str, Any]:
    """Every key of any table. With this value, it may stand where it has no effect."""
    tables = map(resolve_name, (_OWN_BLOCK, *BLOCKS.values(), *_BASELINES.values()))
    defaults = {key: field.default for t in tables for key, field in t.model_fields.items()}
    return defaults | {"kind": "latent", "layout": "nodes", "block": None}
