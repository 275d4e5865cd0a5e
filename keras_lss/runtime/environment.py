"""The versions and hardware that a result came from."""

import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

import keras

from keras_lss import __version__
from keras_lss.runtime.backend import devices
from keras_lss.runtime.machine import cores


def describe_environment() -> dict[str, Any]:
    versions = {"keras-lss": __version__, "python": platform.python_version()}
    for package in ("keras", "jax", "tensorflow", "numpy"):
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            versions[package] = "not installed"
    return {
        "backend": keras.backend.backend(),
        "versions": versions,
        "hardware": {
            "system": f"{platform.system()} {platform.machine()}",
            "processor": _processor(),
            "cores": len(cores()),
            "devices": devices(),
        },
    }


def _processor() -> str:
    info = Path("/proc/cpuinfo")  # On Linux, platform.processor() gives only the architecture.
    match = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return match[1] if match else platform.processor()
