"""Write a SavedModel, hold it against `solve`, and only then put it in place."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_lss.errors import RunError
from keras_lss.model import LatentSolver
from keras_lss.runtime.files import new_folder, write_json
from keras_lss.serving.endpoints import Endpoints

FORMAT = 1


def export(
    model: LatentSolver, out: Path, max_size: int | None = None, max_iterations: int | None = None
) -> tuple[int, int, int]:
    """Write to `out`, which is missing or empty. `max_size` counts nodes, or cells.

    Returns the limits on size and on iterations, and how many replies were compared.
    """
    kind = resolve_name(model.task.endpoints)
    max_size = max_size or min(kind.usual_size, model.spec.architecture.most_positions)
    endpoints = kind(model, max_size, max_iterations)
    archive = keras.export.ExportArchive()
    archive.track(model)
    for name, (function, inputs) in endpoints.signatures.items():
        archive.add_endpoint(name, function, inputs)
    with new_folder(out) as folder:
        try:
            archive.write_out(str(folder), verbose=False)
        except tf.errors.OpError as error:  # How TensorFlow reports a full disk.
            raise OSError(error.message.partition("\n")[0]) from None
        (folder / "assets.extra").mkdir()
        about = {"format": FORMAT, **endpoints.limits, "model": model.spec.config()}
        write_json(folder / "assets.extra" / "keras_lss.json", about)
        saved = tf.saved_model.load(str(folder))
        return max_size, endpoints.limits["max_iterations"], compare(endpoints, saved.signatures)


def compare(endpoints: Endpoints, signatures: Any) -> int:
    """Hold the saved signatures against `solve`. Returns how many replies agree."""
    trials = list(endpoints.trials(signatures))
    for reply, values, solution in trials:
        ending = (reply["iterations"], reply["converged"])
        if ending != (solution.iterations, solution.converged) or not np.array_equal(
            reply["values"], values
        ):
            example = f"an answer of shape {np.shape(values)}"
            raise RunError(f"the export and `solve` disagree on {example}, so nothing was written")
    return len(trials)
