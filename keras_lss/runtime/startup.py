"""Start the backend, once everything that needs none has been checked, and say what it runs on.

In the library that is an import. A command also owns its process, and makes the start quiet
and the steps quick.
"""

import ctypes
import os
import platform
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from importlib import import_module, metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_lss import __version__
from keras_lss.errors import InputError, refusing, summary
from keras_lss.runtime.machine import (
    Cluster,
    better_backend,
    cores,
    processor,
    visible_gpus,
    why_gpu_is_unused,
)

if TYPE_CHECKING:
    from keras_lss.spec import ModelSpec

_ADVICE = "set KERAS_BACKEND to jax or tensorflow"
_CACHE_BYTES = 2**29

_owns_process = False


def own_the_process() -> None:
    """Tune the allocator, and let `start_backend` change the environment and the streams.

    glibc then keeps what XLA frees after a step, which nearly halves a step on a virtual machine.
    Call it before any thread starts, since a thread takes an arena that ignores the tuning.
    """
    global _owns_process
    _owns_process = True
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8  # From <malloc.h>.
        for parameter, value in ((trim_threshold, 2**30), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(parameter, value)


def start_backend(cluster: Cluster | None = None, model: "ModelSpec | None" = None) -> None:
    if _owns_process:
        _keep_compiled_programs()
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        # Take a GPU's memory only as it is needed, so that processes can share one.
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        if visible_gpus():  # By default, both backends round a GPU's float32 products to TF32.
            os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
    if "keras" not in sys.modules and (better := better_backend()):
        os.environ["KERAS_BACKEND"] = better
    try:
        with _silence():
            import keras

            if (name := keras.backend.backend()) not in ("jax", "tensorflow"):
                raise InputError(f"the Keras backend {name!r} is not supported; {_ADVICE}")
        from keras_lss.runtime.backend import devices
        from keras_lss.runtime.parallel import join

        if cluster:
            join(cluster)  # Not silenced: JAX logs why a process could not join, and then aborts.
        with _silence():
            devices()  # Looking for accelerators is noisy too.
    except InputError:
        raise
    except (ImportError, ValueError, RuntimeError) as error:
        raise InputError(f"the backend does not start ({summary(error)}); {_ADVICE}") from None
    if _owns_process and name == "tensorflow":
        tensorflow = import_module(name)
        tensorflow.config.experimental.enable_tensor_float_32_execution(False)
        # Each stage and each padded length is compiled on purpose, which it takes for a mistake.
        tensorflow.get_logger().addFilter(lambda record: "retracing" not in str(record.msg))
    if cluster and _owns_process:  # To seed and to save, Keras starts it under JAX too.
        with _silence(), suppress(ImportError):
            import_module("tensorflow")
    if model and model.architecture.needs_keras_nlp:
        needs = f"the {model.architecture.kind} baseline needs keras_nlp, which does not import"
        with _silence(), refusing(needs + " ({}); run: pip install keras-nlp", ImportError):
            import_module("keras_nlp")


def unused_gpu() -> str | None:
    """After `start_backend`: why a GPU that is present goes unused, if one does."""
    import keras

    from keras_lss.runtime.backend import devices

    return why_gpu_is_unused(keras.backend.backend(), devices()[0])


def describe_environment() -> dict[str, Any]:
    """After `start_backend`: the versions and hardware that a result came from."""
    import keras

    from keras_lss.runtime.backend import devices

    versions = {"keras-lss": __version__, "python": platform.python_version()}
    for package in ("keras", "jax", "tensorflow", "numpy"):
        found = next(iter(metadata.distributions(name=package)), None)
        versions[package] = found.version if found else "not installed"
    hardware = {
        "system": f"{platform.system()} {platform.machine()}",
        "processor": processor(),
        "cores": len(cores()),
        "devices": devices(),
    }
    return {"backend": keras.backend.backend(), "versions": versions, "hardware": hardware}


def _keep_compiled_programs() -> None:
    """Have JAX keep them between commands, unless the user has chosen a place or none.

    The cache is emptied here when it is full. JAX's own cap stops all caching once a killed
    process has left half an entry.
    """
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    with suppress(OSError, RuntimeError):  # No home, or a read-only one.
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "keras-lss")
        cache.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache).close()
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        warnings.filterwarnings("ignore", "Error reading persistent compilation cache entry")
        programs = list(cache.glob("*-cache"))
        if sum(program.stat().st_size for program in programs) > _CACHE_BYTES:
            for program in programs:
                program.unlink()


@contextmanager
def _silence() -> Iterator[None]:
    """TensorFlow's C++ writes to descriptor 2 as it loads, before it reads its log level."""
    if not _owns_process or os.environ["TF_CPP_MIN_LOG_LEVEL"] == "0":
        yield
        return
    saved = os.dup(2)
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)
