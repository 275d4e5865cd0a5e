"""The whole state of a run: weights, optimiser, step. Batches follow from the step."""

import zipfile
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

from keras_lss.errors import InputError, RunError, located, refuse_newer
from keras_lss.files import replacing
from keras_lss.training.distribution import from_rank_zero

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


def share_checkpoint(trainer: keras.Model, position: Position) -> Position:
    """Give every process what rank 0 has restored, so that only it needs the folder."""
    variables = _variables(trainer)
    step, *arrays = from_rank_zero([np.array(position.step), *(v.numpy() for v in variables)])
    for variable, array in zip(variables, arrays, strict=True):
        variable.assign(array)
    return position._replace(step=int(step))


def restore_checkpoint(path: Path, trainer: keras.Model) -> Position:
    """Load the checkpoint into `trainer`, if there is one."""
    if not path.exists():
        return Position()
    with located(path):
        try:
            with np.load(path, allow_pickle=False) as stored:
                refuse_newer(int(stored["format"]), FORMAT)
                for index, variable in enumerate(_variables(trainer)):
                    variable.assign(stored[f"arr_{index}"])
                return Position(int(stored["step"]), float(stored["seconds"]))
        except InputError:
            raise
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError):
            raise InputError("is corrupt; delete it to train again from the first step") from None
