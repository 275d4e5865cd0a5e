"""Build a model from its settings, and save and load it as a .keras file."""

import shutil
import tempfile
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from keras_lss.errors import InputError, located, refusing
from keras_lss.layers.basics import blank_weights
from keras_lss.migrate.weights import read_old_layout
from keras_lss.model import LatentSolver
from keras_lss.recipe.table import Keys
from keras_lss.runtime.files import replacing
from keras_lss.runtime.shipped import DEFAULT_MODEL, MODEL_FILE, find_model
from keras_lss.solver import Solver
from keras_lss.spec import Consent, ModelSpec, read_allowed_spec, read_config, reading_weights


def build_model(spec: ModelSpec) -> Solver:
    return resolve_name(spec.architecture.solver_class).from_spec(spec)


def save(model: Solver, path: Path) -> None:
    with replacing(path) as scratch:
        model.save(scratch)


def load(
    model: str | Path = DEFAULT_MODEL,
    *,
    allow_import: Consent = None,
    sharpness: float | None = None,
) -> Solver:
    """Opens a model.

    It checks the stored settings, builds the model from them, and fills in the weights. Nothing
    that the file names is imported without consent.

    Args:
        model: A shipped model's name, a run folder or a `.keras` file.
        allow_import: The import paths of the user's parts that the model may import.
        sharpness: A factor on attention logits, in place of the model's own.

    Examples:
        >>> load("ds_ec").solve("a = 3; b = a * a").values
        {'a': 3, 'b': 9}
    """
    config = read_config(path := find_model(model))
    spec = None
    if "task" in config or "parts" not in config:
        spec = read_allowed_spec(path, allow_import).with_sharpness(sharpness)
    with tempfile.TemporaryDirectory() as folder, located(path):
        # Keras picks a reader by the suffix, so hand it the file under a name we trust.
        trusted = shutil.copyfile(path, Path(folder, MODEL_FILE))
        if spec and spec.is_recipes:
            with blank_weights():
                solver = build_model(spec)
            if isinstance(solver, LatentSolver):
                read_old_layout(solver, config.get("format"))
            with reading_weights():
                solver.load_weights(trusted)
        else:
            solver = _built_by_hand(trusted, config, spec)
    if not all(np.isfinite(weight).all() for weight in solver.get_weights()):
        raise InputError(f"{path}: is corrupt: some weights are not finite")
    return solver


def _built_by_hand(path: Path, config: Keys, spec: ModelSpec | None) -> LatentSolver:
    """Keras finds only its own layers, ours, and those that the program has registered."""
    advice = "holds a layer that cannot be found or made; import and register it first ({})"
    with refusing(advice, TypeError, ValueError):
        model = LatentSolver.from_parts(config, spec)
    with reading_weights():
        model.load_weights(path)
    return model
