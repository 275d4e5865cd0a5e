"""Save and load a `LatentSolver` as a .keras file."""

import shutil
import tempfile
from pathlib import Path

import numpy as np

from keras_lss.errors import InputError
from keras_lss.files import replacing
from keras_lss.layers.common import blank_weights
from keras_lss.models.latent_solver import LatentSolver
from keras_lss.models.spec import read_spec
from keras_lss.shipped import DEFAULT_MODEL, MODEL_FILE, find_model


def save(model: LatentSolver, path: Path) -> None:
    with replacing(path) as scratch:
        model.save(scratch)


def load(model: str | Path = DEFAULT_MODEL) -> LatentSolver:
    """Open a shipped model by name, a run folder or a .keras file.

    Unlike `keras.saving.load_model`, this builds nothing that the file names: it checks
    the stored settings, makes a `LatentSolver` from them, and fills in the weights.
    """
    path = find_model(model)
    with blank_weights():
        solver = LatentSolver(**read_spec(path).model_dump())
    with tempfile.TemporaryDirectory() as folder:
        # Keras picks a reader by the suffix, so hand it the file under a name we trust.
        trusted = shutil.copyfile(path, Path(folder, MODEL_FILE))
        try:
            solver.load_weights(trusted)
        except (OSError, KeyError, TypeError, ValueError):
            raise InputError(f"{path}: is corrupt: its weights do not fit its settings") from None
    if not all(np.isfinite(weight).all() for weight in solver.get_weights()):
        raise InputError(f"{path}: is corrupt: some weights are not finite")
    return solver
