"""Read a model's settings from its .keras file. Nothing is imported, and no backend starts."""

import json
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

from keras_lss.errors import InputError, located
from keras_lss.models.spec import ModelSpec

# An import path, or several.
Consent = str | Iterable[str] | None

_MAX_UNPACKED_BYTES = 2**31


def read_spec(path: Path) -> ModelSpec:
    with located(path):
        try:
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
                    raise InputError("unpacks to more than the limit of 2 GiB")
                if damaged := archive.testzip():
                    raise InputError(f"is corrupt: {damaged} fails its checksum")
                stored = json.loads(archive.read("config.json"))
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"cannot be read: {error.strerror}") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError):
            raise InputError("is corrupt, or not a .keras file") from None

        ours = isinstance(stored, dict) and str(stored.get("registered_name")).startswith(
            "keras_lss>"
        )
        if not ours or not isinstance(config := stored.get("config"), dict):
            raise InputError("is a Keras file, but not a keras-lss model")
        for key in ("name", "trainable", "dtype"):  # Keras's own.
            config.pop(key, None)
        tables = config.get("tables")  # A string here would be taken for a file to open.
        if isinstance(tables, dict) and any(isinstance(rows, str) for rows in tables.values()):
            raise InputError("is corrupt: its tables are not numbers")
        return ModelSpec.from_config(config)


def read_allowed_spec(path: Path, allow_import: Consent) -> ModelSpec:
    """As `read_spec`, for a model about to be built: each of a user's parts needs consent."""
    spec = read_spec(path)
    allowed = [allow_import] if isinstance(allow_import, str) else list(allow_import or ())
    if refused := [name for name in spec.architecture.imports if name not in allowed]:
        needed = spec.architecture.imports
        raise InputError(
            f"{path}: this model would import and run {' and '.join(refused)}; if you trust that "
            f"code, pass {' '.join(f'--allow-import {name}' for name in needed)} "
            f"(in Python, allow_import={needed if needed[1:] else needed[0]!r})"
        )
    return spec
