"""Why a GPU that is present goes unused, and how to mend it. No backend."""

import os
from importlib import metadata

from keras_lss.machine import installed_gpus, visible_gpus

# A distribution that each backend needs before it can use a GPU.
_CUDA_PACKAGES = {
    "jax": ("jax-cuda12-plugin", "jax-cuda13-plugin"),
    "tensorflow": ("nvidia-cuda-nvcc-cu12",),
}
_EXTRAS = {"jax": "[cuda13-jax], or [cuda-jax] for CUDA 12", "tensorflow": "[cuda-tensorflow]"}


def has_cuda_packages(backend: str) -> bool:
    return any(next(iter(metadata.distributions(name=n)), None) for n in _CUDA_PACKAGES[backend])


def better_backend() -> str | None:
    """Keras defaults to TensorFlow, even where JAX was installed for the GPU."""
    if "KERAS_BACKEND" not in os.environ and has_cuda_packages("jax") and visible_gpus():
        return "jax"
    return None


def why_gpu_is_unused(backend: str, device: str, backend_said: str = "") -> str | None:
    """`device` is the one in use. `None` if it is an accelerator, or there is no GPU."""
    if not device.startswith("cpu") or not (gpus := installed_gpus()):
        return None
    if not visible_gpus():
        cause = "CUDA_VISIBLE_DEVICES hides it; unset that"
    elif backend == "jax" and os.environ.get("JAX_PLATFORMS") == "cpu":
        cause = "JAX_PLATFORMS is cpu; unset that"
    elif backend != "jax" and has_cuda_packages("jax"):
        cause = "the backend is TensorFlow, and CUDA was installed for JAX; set KERAS_BACKEND=jax"
    elif not has_cuda_packages(backend):
        cause = f"{backend} was installed without CUDA; install keras-lss with {_EXTRAS[backend]}"
    else:
        cause = f"{backend} could not start it; check that the driver is as new as its CUDA"
    said = [line for line in backend_said.splitlines() if "cuda" in line.lower() or "GPU" in line]
    quoted = f" ({backend} said: {said[-1].strip():.300})" if said else ""
    return f"{gpus[0]} is present and unused: {cause}{quoted}"
