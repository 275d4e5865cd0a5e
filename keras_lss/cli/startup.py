"""Start a backend for a command: quietly, quickly, and with one line if it cannot."""

import ctypes
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING

from keras_lss.errors import InputError
from keras_lss.shipped import find_model

if TYPE_CHECKING:
    from keras_lss.models.latent_solver import LatentSolver

_ADVICE = "set KERAS_BACKEND to jax or tensorflow"


def start_backend() -> None:
    _reuse_freed_memory()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    try:
        with _silence():
            import keras

            if (name := keras.backend.backend()) in ("jax", "tensorflow"):
                from keras_lss.backend import devices

                devices()  # Looking for accelerators is noisy too.
    except (ImportError, ValueError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"the Keras backend does not start ({cause}); {_ADVICE}") from None
    if name not in ("jax", "tensorflow"):
        raise InputError(f"the Keras backend {name!r} is not supported; {_ADVICE}")


def load_model(source: str) -> "LatentSolver":
    from keras_lss.models.spec import read_spec

    read_spec(find_model(source))  # Refuse a bad file before the slow import.
    start_backend()
    from keras_lss.models.storage import load

    return load(source)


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
