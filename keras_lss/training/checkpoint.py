"""Where a run starts from: a checkpoint with its whole state, or another model's weights."""

import zipfile
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

from keras_lss.errors import InputError, RunError, located, refuse_newer, refusing
from keras_lss.migrate.weights import checkpoint_order
from keras_lss.recipe.loading import changed_keys
from keras_lss.runtime.backend import attributes
from keras_lss.runtime.files import replacing
from keras_lss.runtime.parallel import from_rank_zero
from keras_lss.solver import Solver
from keras_lss.storage import load

FORMAT = 2


class Position(NamedTuple):
    step: int = 0
    seconds: float = 0.0  # Spent on the steps so far, over every stretch of the run.


def _variables(model: Solver) -> dict[str, keras.Variable]:
    """All that a step changes, by attribute path. `variable.path` would not be unique."""
    paths = {id(item): path.replace("/_", "/") for path, item in reversed(list(attributes(model)))}
    own = {paths.get(id(v), f"unnamed/{index}"): v for index, v in enumerate(model.variables)}
    for name, pool in model.pools.items():
        own |= {f"pools/{name}/{key}": v for key, v in pool.variables.items()}
    return own | {f"optimizer/{index}": v for index, v in enumerate(model.optimizer.variables)}


def save_checkpoint(path: Path, model: Solver, position: Position) -> None:
    arrays = {key: variable.numpy() for key, variable in _variables(model).items()}
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise RunError(f"the weights are not finite at step {position.step}")
    with replacing(path) as scratch:
        np.savez(scratch, **arrays, format=FORMAT, **position._asdict())


def restore_checkpoint(path: Path | None, model: Solver) -> Position:
    """Load the checkpoint into the compiled `model`, if there is one.

    Every process calls this, and takes what rank 0 read. The others pass no path.
    """
    position, variables = Position(), _variables(model).values()
    found = {id(variable): variable.numpy() for variable in variables}
    if path and path.exists():
        position = _read(path, model, found)
    step, *arrays = from_rank_zero([np.array(position.step), *found.values()])
    for variable, array in zip(variables, arrays, strict=True):
        variable.assign(array)
    return position._replace(step=int(step))


def _read(path: Path, model: Solver, found: dict[int, np.ndarray]) -> Position:
    advice = "delete it to train again from the first step"
    damage = zipfile.BadZipFile, EOFError, KeyError, ValueError
    with located(path), refusing(f"is corrupt; {advice}", *damage), np.load(path) as stored:
        refuse_newer(stamp := int(stored["format"]), FORMAT)
        variables = _variables(model)
        if stamp == 1:
            variables = {f"arr_{index}": v for index, v in enumerate(checkpoint_order(model))}
        for key, variable in variables.items():
            found[id(variable)] = stored[key]
            if found[id(variable)].shape != tuple(variable.shape):
                raise InputError(f"does not fit the model; {advice}")
        return Position(int(stored["step"]), float(stored["seconds"]))


def take_weights(solver: Solver, source: str) -> None:
    """Anchors, stopping rules and operators may differ. The weights' names and shapes may not."""
    with located(f"--init {source}"):
        other = load(source, allow_import=solver.spec.imports)
        ours, theirs = ([(w.name, tuple(w.shape)) for w in m.weights] for m in (solver, other))
        # Matrices of one shape may still be cut into different heads.
        kinds = {(type(m), getattr(m.spec, "num_heads", 0)) for m in (solver, other)}
        if ours != theirs or len(kinds) > 1:
            tables = (m.spec.config() for m in (other, solver))
            changes = changed_keys(*(each["task"] | each["model"] for each in tables))
            raise InputError(f"its weights do not fit the recipe's model ({'; '.join(changes)})")
        solver.set_weights(other.get_weights())
