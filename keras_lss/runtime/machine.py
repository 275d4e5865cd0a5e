"""What this machine offers and how a run shares it, found without a backend."""

import os
import platform
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

from keras_lss.errors import InputError

MAX_NODES = 2**22  # What the longest name code can tell apart.
DEFAULT_MAX_NODES = 65_536  # For reading a circuit where no model sets the limit.
MAX_MODULUS = 1_000
MAX_CELLS = 2**25  # The positions of a sequence, a grid or a graph.
MAX_ITERATIONS = 2**31 - 1  # The loop counts in int32.

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

# A backend needs one of its distributions before it can use a GPU.
_CUDA_PACKAGES = {
    "jax": ("jax-cuda12-plugin", "jax-cuda13-plugin"),
    "tensorflow": ("nvidia-cuda-nvcc-cu12",),
}
_EXTRAS = {"jax": "[cuda13-jax], or [cuda-jax] for CUDA 12", "tensorflow": "[cuda-tensorflow]"}

# loky starts its workers and trackers with `python -m` and `python -c`, which would import from
# the working folder. And a tracker would warn as it tidies up after a signal.
_ENVIRONMENT = {"PYTHONSAFEPATH": "1", "PYTHONWARNINGS": "ignore:resource_tracker"}


def cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def processor() -> str:
    info = Path("/proc/cpuinfo")  # On Linux, platform.processor() gives only the architecture.
    match = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return match[1] if match else platform.processor()


def memory_limit() -> float:
    """Bytes: the least of the machine's memory, a container's limit and `ulimit`."""
    if sys.platform == "win32":
        return float("inf")
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for file in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # No such file, or "max".
            limits.append(int(Path(file).read_text()))
    return min(limit for limit in limits if limit > 0)


def refuse_over_memory(needed: float, work: str, advice: str) -> None:
    if needed > (limit := memory_limit()):
        raise InputError(
            f"{work} would need about {needed / 1e9:,.1f} GB of memory, "
            f"and the limit here is {limit / 1e9:,.1f} GB; {advice}"
        )


def is_out_of_memory(error: BaseException) -> bool:
    said = f"{type(error).__name__} {error}"
    signs = ("MemoryError", "RESOURCE_EXHAUSTED", "ResourceExhausted", "Out of memory", "bad_alloc")
    return any(sign in said for sign in signs)


@cache
def installed_gpus() -> list[str]:
    """The names of the GPUs that NVIDIA's driver reports, whether or not a backend can use them."""
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return listing.stdout.strip().splitlines()


def visible_gpus() -> list[str]:
    """The GPUs that this process may use, as `CUDA_VISIBLE_DEVICES` names them."""
    every = ",".join(map(str, range(len(installed_gpus()))))
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", every) if every else ""
    return [name for name in map(str.strip, listed.split(",")) if name not in ("", "-1")]


def _has_cuda_packages(backend: str) -> bool:
    return any(next(iter(metadata.distributions(name=n)), None) for n in _CUDA_PACKAGES[backend])


def better_backend() -> str | None:
    """Keras defaults to TensorFlow, even where JAX was installed for the GPU."""
    if "KERAS_BACKEND" not in os.environ and _has_cuda_packages("jax") and visible_gpus():
        return "jax"
    return None


def why_gpu_is_unused(backend: str, device: str) -> str | None:
    """`device` is the one in use. `None` if it is an accelerator, or there is no GPU."""
    if not device.startswith("cpu") or not (gpus := installed_gpus()):
        return None
    if not visible_gpus():
        cause = "CUDA_VISIBLE_DEVICES hides it; unset that"
    elif backend == "jax" and os.environ.get("JAX_PLATFORMS") == "cpu":
        cause = "JAX_PLATFORMS is cpu; unset that"
    elif backend != "jax" and _has_cuda_packages("jax"):
        cause = "the backend is TensorFlow, and CUDA was installed for JAX; set KERAS_BACKEND=jax"
    elif not _has_cuda_packages(backend):
        cause = f"{backend} was installed without CUDA; install keras-lss with {_EXTRAS[backend]}"
    else:
        cause = f"{backend} could not start it; to see why, set TF_CPP_MIN_LOG_LEVEL=0"
    return f"{gpus[0]} is present and unused: {cause}"


@dataclass(frozen=True)
class Cluster:
    """Every batch is split evenly over `devices` in each of `processes`. Rank 0 alone writes."""

    devices: int = 1
    processes: int = 1
    rank: int = 0
    coordinator: str | None = None

    def __post_init__(self) -> None:
        if min(self.devices, self.processes) < 1:
            raise InputError("devices and processes must be at least 1")
        if self.rank >= self.processes:
            raise InputError(f"--rank {self.rank} needs --processes of at least {self.rank + 1}")
        if (self.processes > 1) != bool(self.coordinator):
            raise InputError("--coordinator and --processes of 2 or more go together")
        address = re.fullmatch(r"\S+:([0-9]{1,5})", self.coordinator or "")
        if self.coordinator and not (address and 0 < int(address[1]) < 2**16):
            raise InputError(f"--coordinator takes HOST:PORT, not {self.coordinator!r}")

    @property
    def replicas(self) -> int:
        return self.devices * self.processes

    def gpu_numbers(self, on_this_host: int) -> list[int] | None:
        """The GPUs that this rank takes. Neighbouring ranks on one host get different ones."""
        groups = on_this_host // self.devices
        if not groups:
            return None
        first = self.rank % groups * self.devices
        return list(range(first, first + self.devices))


def local_pool(workers: int, set_up: Callable[[], object] | None = None) -> Executor:
    """Each worker calls `set_up` first.

    Not the standard library's pool: its fork is unsafe under JAX, and its spawn reruns the
    user's script.
    """
    from unittest.mock import patch

    import loky

    with patch.dict(os.environ, _ENVIRONMENT):
        pool = loky.ProcessPoolExecutor(
            workers, initializer=_begin, initargs=(os.getpid(), set_up), env=_ENVIRONMENT
        )
        pool.submit(int)  # The first call starts the processes.
    return pool


def _begin(parent: int, set_up: Callable[[], object] | None) -> None:
    def end_with_the_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C.
    threading.Thread(target=end_with_the_parent, daemon=True).start()
    if set_up:
        set_up()
