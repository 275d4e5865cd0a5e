"""What this machine offers, found without a backend: cores, memory and NVIDIA GPUs."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from keras_lss.errors import InputError

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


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
    if not shutil.which("nvidia-smi"):
        return []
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
