"""`LatentSolver.export`, under either backend. It imports none."""

import os
import tempfile
from pathlib import Path
from typing import Any

from keras_lss.runtime.processes import local_pool


def export(model: Any, out: Path) -> None:
    """What JAX exports is bound to one platform. So a TensorFlow process reloads the model."""

    from keras_lss.runtime.backend import JAX, custom_objects

    if not JAX:
        _write(model, out)
        return
    with tempfile.TemporaryDirectory() as folder, local_pool(1, _choose_tensorflow) as pool:
        model.save(saved := Path(folder, "model.keras"))
        imports = model.spec.imports if model.spec else []
        pool.submit(
            _reload_and_write, saved, imports, custom_objects(model), out.absolute()
        ).result()


def _choose_tensorflow() -> None:
    os.environ |= {"KERAS_BACKEND": "tensorflow", "TF_CPP_MIN_LOG_LEVEL": "3"}


def _reload_and_write(saved: Path, imports: list[str], classes: dict[str, type], out: Path) -> None:
    import keras

    from keras_lss.storage import load

    with keras.saving.custom_object_scope(classes):
        _write(load(saved, allow_import=imports), out)


def _write(model: Any, out: Path) -> None:
    raise NotImplementedError
