"""Write a SavedModel, hold it against `solve`, and only then put it in place."""

from dataclasses import asdict
from pathlib import Path

import keras
import tensorflow as tf

from keras_lss.core.latent_solver import LatentSolver
from keras_lss.runtime.files import new_folder, write_json
from keras_lss.serving.arrays import ArrayEndpoints
from keras_lss.tasks.circuits.serving.endpoints import CircuitEndpoints

FORMAT = 1


def export(
    model: LatentSolver, out: Path, max_size: int, max_iterations: int | None = None
) -> tuple[int, int]:
    """Write to `out`, which is missing or empty. `max_size` counts nodes, or cells.

    Returns the limit on iterations, and how many examples were compared.
    """
    kind = CircuitEndpoints if model.spec.noun == "circuit" else ArrayEndpoints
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
        about = {"format": FORMAT, **asdict(endpoints.limits), "model": model.spec.config()}
        write_json(folder / "assets.extra" / "keras_lss.json", about)
        saved = tf.saved_model.load(str(folder))
        return endpoints.limits.max_iterations, endpoints.compare(saved.signatures)
