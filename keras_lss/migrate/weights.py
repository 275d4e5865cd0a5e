"""Find the weights in a model or a checkpoint of an earlier format.

Up to format 4 a block held its embedding's weights, and formats 1 and 2 kept a circuit's on the
model. A checkpoint of format 1 held its arrays by position.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import keras

from keras_lss.migrate.blocks import Block
from keras_lss.migrate.formats import is_old


def read_old_layout(model: keras.Model, stamp: object) -> None:
    """Have the next load into `model` look where a file of this format keeps each weight.

    Keras hands the model its store of weights first, and then asks that store for each layer's.
    """

    def redirect(store: Any) -> None:
        del vars(model)["load_own_variables"]
        get, has_path = store.get, store.has_path
        store.has_path = lambda path: has_path(_old_path(model, path, stamp))
        store.get = lambda path: _entry(model, get, path, stamp)

    if is_old(stamp):
        vars(model)["load_own_variables"] = redirect


def _entry(model: keras.Model, get: Callable[[str], Any], path: str, stamp: object) -> Any:
    if path in ("embedding", "block") and hasattr(model.embedding, "table"):
        if _is_foreign(model):
            return get(path)
        store = get("block")  # The embedding's table came first among the block's own weights.
        arrays = [store[str(index)] for index in range(len(store))]
        arrays = arrays[:1] if path == "embedding" else arrays[1:]
        return {str(index): array for index, array in enumerate(arrays)}
    return {} if path == "anchor" and model.factors else get(_old_path(model, path, stamp))


def _old_path(model: keras.Model, path: str, stamp: object) -> str:
    moves = {
        r"embedding/(\w+_embedding)$": r"layers/\1" if stamp in (1, 2) else r"block/\1",
        r"embedding/": "block/",
        r"anchor/anchors/(\w+_\d)": r"factors/anchors/\1",
        r"anchor/anchors/\w+": "anchor",
        r"block\b": "block/layer" if _is_foreign(model) else "block",
    }
    pattern = next((pattern for pattern in moves if re.match(pattern, path)), None)
    return re.sub(pattern, moves[pattern], path, count=1) if pattern else path


def _is_foreign(model: keras.Model) -> bool:
    """Whether the block is a user's plain layer, which stood inside one of ours."""
    return "." in model.spec.block and not isinstance(model.block, Block)


def checkpoint_order(model: keras.Model) -> Iterator[keras.Variable]:
    """The variables of a compiled model, in the order of a checkpoint of format 1."""
    names = getattr(getattr(model, "embedding", None), "names", None)
    weights = list(model.weights)
    if names:  # This projection was made after the block, and not before it.
        moved, last = names.weights[0], model.block.weights[-1]
        weights = [w for w in weights if w is not moved]
        weights.insert(next(i for i, w in enumerate(weights) if w is last) + 1, moved)
    yield from weights
    for pool in model.pools.values():
        fields = {
            re.sub(r".*/", "", key).replace("values", "answers"): ring
            for key, ring in pool.examples.items()
        }
        yield from (fields[key] for key in sorted(fields))
        yield from (*pool.states, pool.occupied, pool.turn)

    by_name = defaultdict(list)
    for variable in model.optimizer.variables:
        by_name[variable.name].append(variable)
    rate = keras.optimizers.schedules.CosineDecay(1.0, 1)  # Any schedule: a number is a variable.
    twin = type(model.optimizer).from_config(model.optimizer.get_config() | {"learning_rate": rate})
    twin.build([weight for weight in weights if weight.trainable])
    yield from (by_name[variable.name].pop(0) for variable in twin.variables)
