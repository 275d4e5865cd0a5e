"""Build a model from its settings, and save and load it as a .keras file."""

import shutil
import tempfile
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from keras_lss import compat
from keras_lss.core.layers import blank_weights
from keras_lss.core.model import Solver
from keras_lss.core.spec import Consent, ModelSpec, read_allowed_spec, read_config, reading_weights
from keras_lss.errors import InputError, located
from keras_lss.runtime.files import replacing
from keras_lss.runtime.shipped import DEFAULT_MODEL, MODEL_FILE, find_model


def build_model(spec: ModelSpec) -> Solver:
    return resolve_name(spec.architecture.solver_class)(**spec.config())


def save(model: Solver, path: Path) -> None:
    with replacing(path) as scratch:
        model.save(scratch)


def load(
    model: str | Path = DEFAULT_MODEL,
    *,
    allow_import: Consent = None,
    sharpness: float | None = None,
) -> Solver:
    """Open a shipped model by name, a run folder or a .keras file.

    It checks the stored settings, builds the model from them, and fills in the weights.
    Nothing that the file names is imported, except a user's parts that `allow_import` names
    too. `sharpness` takes the place of the model's own.
    """
    path = find_model(model)
    with blank_weights():
        solver = build_model(read_allowed_spec(path, allow_import).with_sharpness(sharpness))
    compat.expect_old_weights(solver, read_config(path).get("format"))
    with tempfile.TemporaryDirectory() as folder:
        # Keras picks a reader by the suffix, so hand it the file under a name we trust.
        trusted = shutil.copyfile(path, Path(folder, MODEL_FILE))
        with located(path), reading_weights():
            solver.load_weights(trusted)
    compat.forget_old_weights(solver)
    if not all(np.isfinite(weight).all() for weight in solver.get_weights()):
        raise InputError(f"{path}: is corrupt: some weights are not finite")
    return solver
