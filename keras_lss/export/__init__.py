"""Export a model to a SavedModel, whichever backend trained it."""

import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from unittest.mock import patch

import keras
import numpy as np
import tensorflow as tf

import keras_lss
from keras_lss.errors import RunError
from keras_lss.export.arrays import ArrayEndpoint, GraphEndpoint, TextEndpoint
from keras_lss.export.circuits import CircuitEndpoint
from keras_lss.export.endpoint import Endpoint, PlainEndpoint, Tensors
from keras_lss.runtime.backend import JAX, custom_objects
from keras_lss.runtime.files import new_folder, write_json
from keras_lss.runtime.machine import local_pool
from keras_lss.tasks.graphs.task import TaskOnGraphs
from keras_lss.tasks.task import Task
from keras_lss.tasks.text import Text

FORMAT = 1

_ENDPOINTS = {Text: TextEndpoint, Task: ArrayEndpoint, TaskOnGraphs: GraphEndpoint}


def export(
    model: keras.Model, out: Path, max_size: int | None = None, max_iterations: int | None = None
) -> tuple[int, int, int]:
    """Write the export, hold it against `solve`, and only then put it in place.

    Args:
        model: A `LatentSolver`.
        out: A folder that is missing or empty.
        max_size: The nodes or cells of the largest example that it takes.
        max_iterations: After how many it stops any example. By default, as `solve` does.

    Returns:
        The limits on size and on iterations, and how many requests were compared.
    """
    if JAX:  # What JAX exports is bound to one platform. So a TensorFlow process loads the model.
        with patch.dict(os.environ, KERAS_BACKEND="tensorflow", TF_CPP_MIN_LOG_LEVEL="3"):
            pool = local_pool(1)
        with pool, tempfile.TemporaryDirectory() as scratch:
            model.save(saved := Path(scratch, "model.keras"))
            parts = custom_objects(model), model.spec.imports if model.spec else []
            return pool.submit(
                _load_and_export, saved, *parts, Path(out).absolute(), max_size, max_iterations
            ).result()
    if model.task:
        kinds = (endpoint for task, endpoint in _ENDPOINTS.items() if isinstance(model.task, task))
        kind = next(kinds, CircuitEndpoint)
        max_size = max_size or min(kind.usual_size, model.spec.architecture.most_positions)
        endpoint: Endpoint = kind(model, max_size, max_iterations)
    else:
        endpoint = PlainEndpoint(model)
    archive = keras.export.ExportArchive()
    archive.track(model)
    for name, (function, inputs) in endpoint.signatures.items():
        archive.add_endpoint(name, function, inputs)
    with new_folder(Path(out)) as folder:
        try:
            archive.write_out(str(folder), verbose=False)
        except tf.errors.OpError as error:  # How TensorFlow reports a full disk.
            raise OSError(error.message.partition("\n")[0]) from None
        (folder / "assets.extra").mkdir()
        about = {"format": FORMAT, "max_iterations": endpoint.max_iterations, **endpoint.limits}
        about["model"] = model.spec and model.spec.config()
        write_json(folder / "assets.extra" / "keras_lss.json", about)
        saved = tf.saved_model.load(str(folder))
        return endpoint.max_size, endpoint.max_iterations, compare(endpoint, saved.signatures)


def _load_and_export(
    saved: Path, classes: dict[str, type], imports: list[str], out: Path, *limits: int | None
) -> tuple[int, int, int]:
    with keras.saving.custom_object_scope(classes):
        return export(keras_lss.load(saved, allow_import=imports), out, *limits)


def compare(endpoint: Endpoint, signatures: Mapping[str, Callable[..., Tensors]]) -> int:
    """Hold the saved signatures against `solve`. Returns the number of requests."""
    trials = list(endpoint.trials())
    for name, request, solutions, answers in trials:
        reply = signatures[name](**{key: tf.constant(array) for key, array in request.items()})
        # A task's own check, which is Python, may know of more that is wrong than the graph does.
        labelled = np.array([bool(getattr(each, "problem", None)) for each in solutions])
        expected = {**answers, "iterations": [each.iterations for each in solutions]}
        agree = all(np.array_equal(np.atleast_1d(reply[key]), expected[key]) for key in expected)
        converged = reply["converged"].numpy() == np.array([each.converged for each in solutions])
        if not (agree and all(converged | labelled)):
            raise RunError("the export and `solve` disagree on an answer, so nothing was written")
    return len(trials)
