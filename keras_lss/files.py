"""Reading text in the encodings people use, and writing files whole or not at all."""

import io
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from keras_lss.errors import InputError, RunError


@contextmanager
def open_text(source: Path | IO[bytes]) -> Iterator[IO[str]]:
    """Open UTF-8, UTF-16 or UTF-32 text, with any line ends, dropping a BOM."""
    try:
        with source.open("rb") if isinstance(source, Path) else source as raw:
            buffered = io.BufferedReader(raw)  # type: ignore[type-var]
            yield io.TextIOWrapper(buffered, json.detect_encoding(buffered.peek(4)[:4]))
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise InputError("is not UTF-8 or UTF-16 text; save it as UTF-8") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` only if the body succeeds.

    The scratch name is fixed, so what a killed process leaves is overwritten by the next.
    """
    scratch = path.with_name(f".partial-{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def refuse_occupied(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out}: already exists and is not empty; choose another --out")


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """Yield a scratch folder, which becomes `out` only if the body succeeds."""
    refuse_occupied(out)
    target = out.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".partial-") as scratch:
            folder = Path(scratch, "content")  # Unlike `scratch`, it has the usual permissions.
            folder.mkdir()
            yield folder
            folder.replace(target)
    except OSError as error:
        raise RunError(f"{out}: nothing was written: {error.strerror or error}") from None


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")
