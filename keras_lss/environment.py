"""The versions and hardware that a result came from."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

import keras

from keras_lss import __version__, backend


def describe_environment() -> dict[str, Any]:
    versions = {"keras-lss": __version__, "python": platform.python_version()}
    for package in ("keras", "jax", "tensorflow", "numpy"):
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            versions[package] = "not installed"
    pinned = hasattr(os, "sched_getaffinity")
    return {
        "backend": keras.backend.backend(),
        "versions": versions,
        "hardware": {
            "system": f"{platform.system()} {platform.machine()}",
            "processor": _processor(),
            "cores": len(os.sched_getaffinity(0)) if pinned else os.cpu_count(),
            "devices": backend.devices(),
        },
    }


def _processor() -> str:
    info = Path("/proc/cpuinfo")  # On Linux, platform.processor() gives only the architecture.
    match = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return match[1] if match else platform.processor()
