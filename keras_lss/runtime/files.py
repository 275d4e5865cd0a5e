"""Reading files as people save them, and writing files whole or not at all.

Every command keeps one rule. It replaces only a file that keras-lss wrote earlier, or a file that
the user named as the output and that the command does not read. `check_output_file` applies the
rule to a named file, and `check_output_folder` to the files that we name inside a folder.
"""

import io
import json
import math
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import IO, Protocol

from xopen import xopen

from keras_lss.errors import InputError, RunError, located, refusing, terminal_text

STANDARD_INPUT = Path("-")
MAX_UNPACKED = 2**30
MAX_SKIPPED_LINES = 500_000

Lines = Iterator[tuple[int, str]]  # Each with its number.

_NOT_TEXT = {  # By their first four bytes.
    b"PK\x03\x04": "a zip archive, or a workbook such as .xlsx; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Office file, such as .xls; save it as CSV or as text",
    b"\x93NUM": "a NumPy array; write a .npz with numpy.savez(path, x=x)",
}
# An underscore between two letters or digits, as in ds_ec, marks nothing.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_scratch: set[Path] = set()  # Every scratch file and folder in use.


class Readable(Protocol):
    def readline(self, size: int, /) -> str: ...


class _Stream(io.RawIOBase):
    """The bytes that `read` gives. It has no name to tell a format by, and closes nothing."""

    def __init__(self, read: Callable[[int], bytes], limit: float = math.inf) -> None:
        self.read_some, self.limit, self.count = read, limit, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self.read_some(len(buffer))
        buffer[: len(data)], self.count = data, self.count + len(data)
        if self.count > self.limit:
            raise InputError(f"unpacks to more than the limit of {self.limit:,} bytes; unpack it")
        return len(data)


def source_name(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


def source_of(path: Path) -> Path | IO[bytes]:
    """What to open for `path`, where `-` is standard input."""
    if path != STANDARD_INPUT:
        return path
    if sys.stdin is None or sys.stdin.closed:
        raise InputError("is closed; name a file, or pipe one in")
    return getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)  # A buffer waits until it is full.


@contextmanager
def open_bytes(source: Path | IO[bytes]) -> Iterator[io.BufferedReader]:
    """Open a file or a pipe, and unpack it if its content is compressed. A stream is left open."""
    with (
        refusing("cannot be read: {}", OSError),
        source.open("rb", 0) if isinstance(source, Path) else nullcontext(source) as stream,
    ):
        file: io.BufferedReader = io.BufferedReader(_Stream(stream.read))
        if (content := xopen(file, "rb", threads=0)) is not file:
            file = io.BufferedReader(_Stream(partial(_unpack, content), MAX_UNPACKED))
        yield file


def _unpack(file: IO[bytes], size: int) -> bytes:
    try:
        return file.read(size)
    except Exception as error:  # Each format has its own.
        state = "truncated" if isinstance(error, EOFError) else "damaged"
        raise InputError(f"is a {state} gzip file, or other packed file ({error})") from None


def as_text(file: io.BufferedReader) -> IO[str]:
    """UTF-8, UTF-16 or UTF-32, with any line ends, less a BOM. A stray byte becomes U+FFFD."""
    if (start := file.peek(4)[:4]) in _NOT_TEXT:
        raise InputError(f"is not text, but {_NOT_TEXT[start]}")
    return io.TextIOWrapper(file, json.detect_encoding(start), errors="replace")


@contextmanager
def open_text(source: Path | IO[bytes]) -> Iterator[IO[str]]:
    with open_bytes(source) as file:
        yield as_text(file)


def numbered_lines(file: Readable, limit: int) -> Lines:
    """The lines of `file`, none of which may be longer than `limit`."""
    for number, line in enumerate(iter(partial(file.readline, limit + 1), ""), 1):
        if len(line) > limit:
            raise InputError(f"line {number}: over the limit of {limit:,} characters")
        yield number, line.removeprefix("\ufeff")  # Joined files keep their BOMs.


def content_lines(file: Readable, limit: int, comments: tuple[str, ...] = ("#",)) -> Lines:
    """Those that are neither blank nor comments. A small gzip can hold a billion that are."""
    allowance = MAX_SKIPPED_LINES
    for number, line in numbered_lines(file, limit):
        if (stripped := line.lstrip()) and not stripped.startswith(comments):
            allowance += 8
            yield number, line
        elif (allowance := allowance - 1 - len(line) // 64) < 0:
            raise InputError(f"line {number}: the file is nearly all blank lines and comments")


def remove_scratch() -> None:
    """Delete every scratch file and folder in use, for a process that exits without unwinding."""
    for path in _scratch.copy():
        _remove(path)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


@contextmanager
def as_scratch(path: Path) -> Iterator[Path]:
    _scratch.add(path)
    try:
        yield path
    finally:
        _remove(path)
        _scratch.discard(path)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name `path` if the body cannot write, as on a full disk."""
    try:
        yield
    except OSError as error:
        # A reader that has left is no failure, and a scratch folder is named by its maker.
        if isinstance(error, BrokenPipeError) or _scratch.intersection(path.parents):
            raise
        raise RunError(f"{path}: cannot be written: {error.strerror or error}") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, whose content goes to `path` only if the body succeeds.

    A file is replaced at once and keeps its mode, and a link is followed. The scratch name is
    fixed, so what a killed process leaves is overwritten by the next. A FIFO or a device is written
    into directly.
    """
    if path.exists() and not path.is_file():
        with writing(path):
            yield path
        return
    target = Path(os.path.realpath(path))
    # The scratch name ends as `path` does, since writers choose the format by it.
    name = os.fsencode(path.name)  # With the prefix, it must fit the limit of 255 bytes.
    short = path.name if len(name) < 240 else f"{zlib.crc32(name):x}{path.name[-50:]}"
    with writing(path), as_scratch(target.with_name(f".partial-{short}")) as scratch:
        if existed := target.exists():
            scratch.touch(0o600)  # What replaces a private file is private from the start.
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        if existed:
            shutil.copymode(target, scratch)
        scratch.replace(target)


def check_output_file(flag: str, path: Path, *sources: Path | None) -> None:
    """Before any work, refuse an output that is one of `sources`, or that cannot be written.

    `sources` are all that the command reads: files, folders of files, and `-`.
    """
    with located(f"{flag} {path!s:.200}"):
        if path.is_dir() or not path.parent.is_dir():
            raise InputError("expected a file in a folder that exists")
        for source in filter(None, (*sources, Path("/dev/stdout"), Path("/dev/stderr"))):
            if _is_among(path, source):
                raise InputError(f"would overwrite {source_name(source)}, which this command uses")
        if path.is_file() or not path.exists():
            refuse_read_only(Path(os.path.realpath(path)).parent)


def _is_among(path: Path, source: Path) -> bool:
    """Whether `path` is the file `source`, or a file in that folder, under any name or link."""
    with suppress(OSError, ValueError, AttributeError):  # What is missing cannot be overwritten.
        if not path.is_file():
            return not path.exists() and path.resolve() == source.resolve()
        if source == STANDARD_INPUT:
            return os.path.samestat(path.stat(), os.fstat(sys.stdin.fileno()))
        return any(map(path.samefile, filter(Path.is_file, [source, *source.glob("*")])))
    return False


def check_output_folder(folder: Path, names: Iterable[str], ours: Container[str]) -> None:
    """Refuse a folder in which one of `names` is taken by a file that is not among `ours`."""
    if folder.is_file():
        raise InputError(f"{folder}: is a file, not a folder; choose another --out")
    for name in sorted(names):
        if name not in ours and os.path.lexists(folder / name):
            raise InputError(
                f"{folder}: is not empty, and its {name} was not written by keras-lss; "
                "choose another --out"
            )


def refuse_read_only(folder: Path) -> None:
    """A folder that is still missing is judged by the nearest above it."""
    nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"nothing can be written in {nearest}: {error.strerror}") from None


def refuse_occupied(out: Path) -> None:
    """Refuse now what `new_folder` would fail on after the work."""
    with located(out):
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise InputError("already exists and is not empty; choose another --out")
        refuse_read_only(out.resolve().parent)


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """Yield a scratch folder, which becomes `out` only if the body succeeds."""
    refuse_occupied(out)
    target = out.resolve()
    with writing(out):
        target.parent.mkdir(parents=True, exist_ok=True)
        with as_scratch(Path(tempfile.mkdtemp(dir=target.parent, prefix=".partial-"))) as scratch:
            folder = Path(scratch, "content")  # Unlike `scratch`, it has the usual permissions.
            folder.mkdir()
            yield folder
            folder.replace(target)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def spreadsheet_text(cell: str) -> str:
    """A CSV cell that no spreadsheet takes for a formula, free of control codes. Pass only text."""
    cell = terminal_text(cell)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def markdown_text(cell: str) -> str:
    """A cell of a Markdown table, on one line and free of markup and control codes."""
    line = terminal_text(" ".join(cell.splitlines()))
    return _MARKUP.sub(r"\\\g<0>", line).translate(_ENTITIES)
