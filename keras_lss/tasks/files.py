"""The files that hold sequences and grids: .npz, JSON Lines, and the folders of HRM and TRM."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from keras_lss.errors import InputError, located, refusing
from keras_lss.runtime.files import numbered_lines, open_text, source_name, source_of
from keras_lss.runtime.machine import refuse_over_memory
from keras_lss.tasks.grids.tables import as_squares
from keras_lss.tasks.hrm import read_split

Fields = tuple[Any, Any, str, Any]  # Of an `Example`, unchecked.

_LONGEST_LINE = 2**28
_BYTES_A_CELL = 20  # As read, as int32, and the same for its answer.
_HOW_TO_WRITE = "write it with numpy.savez(path, x=x, y=y)"


def read_arrays(path: Path, as_grids: bool = False) -> tuple[Any, Any]:
    """The `x` of a .npz file or a folder, and its `y` or `None`."""
    if path.is_dir():
        x, y = read_split(path)
        return (as_squares(x), as_squares(y)) if as_grids else (x, y)
    advice = f"is not a .npz file of integer arrays; pad them with -1, and {_HOW_TO_WRITE}"
    damage = zipfile.BadZipFile, zlib.error, EOFError, TypeError, ValueError
    with refusing("cannot be read: {}", OSError), refusing(advice, *damage), np.load(path) as file:
        if "x" not in file:
            raise InputError(f"has no array named x, but {list(file)}; {_HOW_TO_WRITE}")
        with file.zip.open("x.npy") as header:
            np.lib.format.read_magic(header)
            cells = prod(np.lib.format.read_array_header_1_0(header)[0])
        refuse_over_memory(_BYTES_A_CELL * cells, f"its {cells:,} cells", "split the file")
        return file["x"], file.get("y")


def read_lines(path: Path) -> Iterator[Fields]:
    name = source_name(path)
    with located(name), open_text(source_of(path)) as file:
        for number, line in numbered_lines(file, _LONGEST_LINE):
            if line.strip():
                with located(f"line {number}"):
                    fields = from_json(line, f"{name}: line {number}")
                yield fields


def from_json(text: str, place: str = "the text") -> Fields:
    expected = "expected a JSON list, or an object with x and y ({})"
    with refusing(expected, ValueError, RecursionError):
        entry = json.loads(text, parse_float=_whole_if_it_is)
    fields = entry if isinstance(entry, dict) else {"x": entry}
    if "x" not in fields:
        raise InputError(f"has no key 'x', but {list(fields)!s:.100}")
    return fields["x"], fields.get("y"), place, fields.get("answer_length")


def _whole_if_it_is(text: str) -> float:
    """pandas writes 1 as 1.0."""
    return int(number) if (number := float(text)).is_integer() else number
