"""Write a SavedModel, prove it against `solve`, and only then put it in place."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_lss.circuits import Circuit, stack, to_text
from keras_lss.circuits.circuit import ABSENT
from keras_lss.circuits.spec import default_cap
from keras_lss.core.latent_solver import LatentSolver
from keras_lss.core.layers import QUERY_CHUNK
from keras_lss.errors import InputError, RunError
from keras_lss.runtime.files import new_folder, write_json
from keras_lss.serving.endpoints import TENSOR_SIGNATURE, TEXT_SIGNATURE, Endpoints
from keras_lss.serving.limits import Limits

FORMAT = 1

_SAMPLE_SIZES = (1, 12, 32, QUERY_CHUNK + 8)
_SAMPLES_A_SIZE = 2


def export(model: LatentSolver, out: Path, max_nodes: int, max_iterations: int) -> int:
    """Write to `out`, which is missing or empty. Returns how many circuits were compared."""
    if not 1 <= max_nodes <= (capacity := model.spec.name_capacity):
        raise InputError(f"max_nodes must be from 1 to the model's {capacity:,} names")
    limits = Limits.of(max_nodes, max_iterations)
    endpoints = Endpoints(model, limits)
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serving_default", endpoints.solve_tensors, TENSOR_SIGNATURE)
    archive.add_endpoint("solve_text", endpoints.solve_text, TEXT_SIGNATURE)
    with new_folder(out) as folder:
        try:
            archive.write_out(str(folder), verbose=False)
        except tf.errors.OpError as error:  # How TensorFlow reports a full disk.
            raise OSError(error.message.partition("\n")[0]) from None
        (folder / "assets.extra").mkdir()
        about = {"format": FORMAT, **asdict(limits), "model": model.spec.config()}
        write_json(folder / "assets.extra" / "keras_lss.json", about)
        return _compare(tf.saved_model.load(str(folder)), model, limits)


def _sample(model: LatentSolver, max_nodes: int) -> list[Circuit]:
    """Of the model's own task, under names that cannot be one of its operator words."""
    return [
        replace(circuit, names=tuple(f"_{name}" for name in circuit.names))
        for size in sorted({min(size, max_nodes) for size in _SAMPLE_SIZES})
        for circuit in model.task.generate(size, _SAMPLES_A_SIZE)
    ]


def _compare(saved: Any, model: LatentSolver, limits: Limits) -> int:
    circuits = _sample(model, limits.max_nodes)
    replies = (
        saved.signatures["serving_default"](**stack(circuits)),
        saved.signatures["solve_text"](circuit=tf.constant([to_text(c) for c in circuits])),
    )
    for row, circuit in enumerate(circuits):
        solution = model.solve(circuit, min(default_cap(len(circuit)), limits.max_iterations))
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
