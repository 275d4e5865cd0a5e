"""Start a backend for a command: quietly, quickly, and with one line if it cannot."""

import ctypes
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, cast

from keras_lss.errors import InputError, located
from keras_lss.shipped import find_model

if TYPE_CHECKING:
    from keras_lss.models.latent_solver import LatentSolver
    from keras_lss.models.solver import Solver
    from keras_lss.recipe.architecture import Architecture
    from keras_lss.training.cluster import Cluster

_ADVICE = "set KERAS_BACKEND to jax or tensorflow"


def start_backend(cluster: "Cluster | None" = None, model: "Architecture | None" = None) -> None:
    _reuse_freed_memory()
    _keep_compiled_programs()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    try:
        with _silence():
            import keras

            if (name := keras.backend.backend()) not in ("jax", "tensorflow"):
                raise InputError(f"the Keras backend {name!r} is not supported; {_ADVICE}")
        from keras_lss.backend import devices

        if cluster:
            from keras_lss.training.distribution import join

            # JAX logs why a process could not join, and then aborts.
            with nullcontext() if cluster.processes > 1 else _silence():
                join(cluster)
        with _silence():
            devices()  # Looking for accelerators is noisy too.
            if model and model.kind != "latent":
                import keras_nlp  # noqa: F401  # It starts TensorFlow, even under JAX.
    except InputError:
        raise
    except (ImportError, ValueError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"the Keras backend does not start ({cause}); {_ADVICE}") from None


def load_model(source: str, allow_import: str | None) -> "Solver":
    from keras_lss.models.spec import read_allowed_spec

    # A bad file is refused before the slow import.
    start_backend(model=read_allowed_spec(find_model(source), allow_import))
    from keras_lss.models.storage import load

    return load(source, allow_import=allow_import)


def load_latent_model(source: str, allow_import: str | None, action: str) -> "LatentSolver":
    from keras_lss.models.spec import read_spec

    spec = read_spec(find_model(source))
    with located(source):
        spec.refuse_baseline(action)
    return cast("LatentSolver", load_model(source, allow_import))


def _keep_compiled_programs() -> None:
    """Have JAX keep them between commands, unless the user has chosen a place or none."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    try:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "keras-lss")
        cache.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # No home, or a read-only one.
        return
    if os.access(cache, os.W_OK):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2**29))


def _reuse_freed_memory() -> None:
    """Have glibc keep what XLA frees after a step, not fault it all in again for the next.

    This nearly halves a training step on a virtual machine. It is for the whole process,
    so the commands do it and the library does not.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8  # From <malloc.h>.
        for parameter, value in ((trim_threshold, 2**30), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(parameter, value)


@contextmanager
def _silence() -> Iterator[None]:
    """TensorFlow's C++ writes to descriptor 2 before it reads any setting."""
    sys.stderr.flush()
    saved = os.dup(2)
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):  # noqa: PTH123
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(saved, 2)
            os.close(saved)
