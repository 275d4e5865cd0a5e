"""Write a SavedModel, prove it against `solve`, and only then put it in place."""

from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_lss.circuits import stack, to_text
from keras_lss.circuits.circuit import ABSENT
from keras_lss.errors import RunError
from keras_lss.files import new_folder, write_json
from keras_lss.layers.common import QUERY_CHUNK
from keras_lss.models.latent_solver import LatentSolver
from keras_lss.serving.endpoints import TENSOR_SIGNATURE, TEXT_SIGNATURE, Endpoints
from keras_lss.solving.solution import default_cap

FORMAT = 1

_SAMPLE_SIZES = (1, 12, 32, QUERY_CHUNK + 8)
_SAMPLES_A_SIZE = 2


def export(model: LatentSolver, out: Path, max_nodes: int, max_iterations: int) -> int:
    """Write to `out`, which is missing or empty. Returns how many circuits were compared."""
    endpoints = Endpoints(model, max_nodes, max_iterations)
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serving_default", endpoints.solve_tensors, TENSOR_SIGNATURE)
    archive.add_endpoint("solve_text", endpoints.solve_text, TEXT_SIGNATURE)
    limits = {"max_nodes": max_nodes, "max_iterations": max_iterations}
    with new_folder(out) as folder:
        try:
            archive.write_out(str(folder), verbose=False)
        except tf.errors.OpError as error:  # How TensorFlow reports a full disk.
            raise OSError(error.message.partition("\n")[0]) from None
        (folder / "assets.extra").mkdir()
        about = {"format": FORMAT, **limits, "model": model.spec.config()}
        write_json(folder / "assets.extra" / "keras_lss.json", about)
        return _compare(tf.saved_model.load(str(folder)), endpoints)


def _compare(saved: Any, endpoints: Endpoints) -> int:
    model = endpoints.model
    circuits = [
        circuit
        for size in sorted({min(size, endpoints.max_nodes) for size in _SAMPLE_SIZES})
        for circuit in model.task.generate(size, _SAMPLES_A_SIZE)
    ]
    replies = (
        saved.signatures["serving_default"](**stack(circuits)),
        saved.signatures["solve_text"](circuit=tf.constant([to_text(c) for c in circuits])),
    )
    for row, circuit in enumerate(circuits):
        solution = model.solve(circuit, min(default_cap(len(circuit)), endpoints.max_iterations))
        values = [ABSENT if value is None else value for value in solution.values.values()]
        for reply in replies:
            if (
                reply["values"].numpy()[row, : len(circuit)].tolist() != values
                or reply["iterations"][row] != solution.iterations
                or reply["converged"][row] != solution.converged
            ):
                raise RunError(
                    f"the export and `solve` disagree on a circuit of {len(circuit)} nodes, "
                    "so nothing was written"
                )
    return len(circuits)
