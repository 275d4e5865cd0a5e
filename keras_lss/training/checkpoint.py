"""Where a run starts from: a checkpoint with its whole state, or another model's weights."""

import zipfile
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

from keras_lss.core.model import Solver
from keras_lss.core.storage import load
from keras_lss.errors import InputError, RunError, located, refuse_newer, refusing
from keras_lss.recipe.loading import changed_keys
from keras_lss.runtime.files import replacing
from keras_lss.runtime.parallel import from_rank_zero

FORMAT = 1


class Position(NamedTuple):
    step: int = 0
    seconds: float = 0.0  # Spent on the steps so far, over every stretch of the run.


def _variables(trainer: keras.Model) -> list[keras.Variable]:
    return [*trainer.weights, *trainer.optimizer.variables]


def save_checkpoint(path: Path, trainer: keras.Model, position: Position) -> None:
    arrays = [variable.numpy() for variable in _variables(trainer)]
    if not all(np.isfinite(array).all() for array in arrays):
        raise RunError(f"the weights are not finite at step {position.step}")
    with replacing(path) as scratch:
        np.savez(scratch, *arrays, format=FORMAT, **position._asdict())


def restore_checkpoint(path: Path | None, trainer: keras.Model) -> Position:
    """Load the checkpoint into `trainer`, if there is one.

    Every process calls this, and takes what rank 0 read. The others pass no path.
    """
    variables = _variables(trainer)
    position, arrays = Position(), [variable.numpy() for variable in variables]
    if path and path.exists():
        position, arrays = _read(path, [array.shape for array in arrays])
    step, *arrays = from_rank_zero([np.array(position.step), *arrays])
    for variable, array in zip(variables, arrays, strict=True):
        variable.assign(array)
    return position._replace(step=int(step))


def _read(path: Path, shapes: list[tuple[int, ...]]) -> tuple[Position, list[np.ndarray]]:
    advice = "delete it to train again from the first step"
    damage = zipfile.BadZipFile, EOFError, KeyError, ValueError
    with located(path), refusing(f"is corrupt; {advice}", *damage), np.load(path) as stored:
        refuse_newer(int(stored["format"]), FORMAT)
        arrays = [stored[f"arr_{index}"] for index in range(len(shapes))]
        if [array.shape for array in arrays] != shapes:
            raise InputError(f"does not fit the model; {advice}")
        return Position(int(stored["step"]), float(stored["seconds"])), arrays


def take_weights(solver: Solver, source: str) -> None:
    """Anchors, stopping rules and operators may differ. The weights' names and shapes may not."""
    with located(f"--init {source}"):
        other = load(source, allow_import=solver.spec.imports)
        ours, theirs = ([(w.name, tuple(w.shape)) for w in m.weights] for m in (solver, other))
        if ours != theirs or type(other) is not type(solver) or _split_otherwise(solver, other):
            changes = changed_keys(other.spec.config(), solver.spec.config())
            raise InputError(f"its weights do not fit the recipe's model ({'; '.join(changes)})")
        solver.set_weights(other.get_weights())


def _split_otherwise(solver: Solver, other: Solver) -> bool:
    """Matrices of one shape may still be cut into different heads."""
    return getattr(solver.spec, "num_heads", 0) != getattr(other.spec, "num_heads", 0)
