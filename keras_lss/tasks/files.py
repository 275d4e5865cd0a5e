"""The files that hold sequences, grids and text: .npz, JSON Lines, CSV, TSV and HRM's folders."""

import csv
import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from math import isqrt, prod
from pathlib import Path
from typing import IO

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from keras_lss.errors import InputError, located, refusing
from keras_lss.runtime import files
from keras_lss.runtime.machine import MAX_CELLS, refuse_over_memory
from keras_lss.tasks.base import ABSENT, Array, Ints

IGNORED_BY_TORCH = -100
MAX_LINE = 2**26  # Characters.

Columns = str | Sequence[str] | None  # The names of the input and the answer, as in "word,plural".

_USUAL_COLUMNS = ("x", "y"), ("input", "output")
_BYTES_A_CELL = 20  # As read, as int32, and the same for its answer.
_HOW_TO_WRITE = "write it with numpy.savez(path, x=x, y=y)"


@dataclass(frozen=True, eq=False)
class Example:
    """A sequence or a grid. Until a task's `as_example` has checked it, it is as it was given."""

    x: Array
    y: Array | None = None  # The right answers, if they are known. −1 is not scored.
    place: str = ""  # Where a file holds it.
    answer_length: int | None = None  # If the task does not settle it.


def holds_arrays(path: Path) -> bool:
    return path.suffix.lower() == ".npz" or path.is_dir()


def read_arrays(path: Path, as_grids: bool = False) -> tuple[np.ndarray, np.ndarray | None]:
    """The `x` of a .npz file or a folder, and its `y` if it has one."""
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
            shape = np.lib.format.read_array_header_1_0(header)[0]
        check_cells(prod(shape[1:]))
        cells = prod(shape)
        refuse_over_memory(_BYTES_A_CELL * cells, f"its {cells:,} cells", "split the file")
        return file["x"], file.get("y")


def as_squares(rows: np.ndarray) -> np.ndarray:
    """[..., cells] -> [..., side, side]."""
    side = isqrt(cells := rows.shape[-1])
    if side**2 != cells:
        raise InputError(f"a grid in one row must be square, and {cells:,} cells are not")
    return rows.reshape(*rows.shape[:-1], side, side)


def check_cells(count: int) -> None:
    if count > MAX_CELLS:
        raise InputError(f"an example of {count:,} symbols is over the limit of {MAX_CELLS:,}")


def read_rows(
    path: Path, columns: Columns = None, alphabet: str | None = None
) -> Iterator[Example]:
    """The rows of a file named .csv or .tsv, or else of JSON Lines.

    For a model of text, which has an `alphabet`, a file of any other name has an input on each
    line, unless it begins with a { that the model does not know.
    """
    name, suffixes = files.source_name(path), {suffix.lower() for suffix in path.suffixes[-2:]}
    with located(name), files.open_text(files.source_of(path)) as file:
        is_json = True if alphabet is None or suffixes & {".json", ".jsonl", ".ndjson"} else None
        if suffixes & {".csv", ".tsv"}:
            yield from _read_table(file, columns, name)
            return
        for number, line in files.content_lines(file, MAX_LINE, comments=()):
            if is_json is None:
                is_json = line.startswith("{") and "{" not in (alphabet or "")
            with located(f"line {number}"):
                row = from_json(line, columns) if is_json else Example(line.removesuffix("\n"))
            yield replace(row, place=f"{name}: line {number}")


def from_json(text: str, columns: Columns = None) -> Example:
    expected = "expected a JSON list, or an object with an input and its answer ({})"
    with refusing(expected, ValueError, RecursionError):
        entry = json.loads(text, parse_float=_whole_if_it_is)
    return (
        from_dict(entry, columns) if isinstance(entry, dict) else Example(entry, None, "the text")
    )


def from_dict(entry: Mapping[str, Array], columns: Columns, place: str = "the text") -> Example:
    x, y = _chosen(entry, columns)
    return Example(entry[x], entry.get(y), place, entry.get("answer_length"))


def _whole_if_it_is(text: str) -> float:
    """pandas writes 1 as 1.0."""
    return int(number) if (number := float(text)).is_integer() else number


def column_names(columns: str | Sequence[str]) -> tuple[str, str]:
    names = columns.split(",") if isinstance(columns, str) else columns
    if len(names) != 2 or names[0] == names[1]:
        raise InputError(f"--columns takes two names, as in input,output, not {columns!r:.80}")
    return names[0], names[1]


def _chosen(names: Iterable[str], columns: Columns) -> tuple[str, str]:
    """The names of the input, which must be among `names`, and of the answer."""
    choices = [column_names(columns)] if columns else _USUAL_COLUMNS
    fitting = [(x, y) for x, y in choices if x in names]
    if len(fitting) != 1:
        wanted = " or ".join(repr(x) for x, _ in choices)
        cause = "has both 'x' and 'input'" if fitting else f"has no key {wanted}"
        advice = "name the input and its answer with --columns A,B"
        raise InputError(f"{cause} among {list(names)!s:.200}; {advice}")
    return fitting[0]


def _read_table(file: IO[str], columns: Columns, name: str) -> Iterator[Example]:
    """Fields stay text, as they are. The delimiter is the one that splits the header most."""
    lines = (line for _, line in files.numbered_lines(file, MAX_LINE))
    first = next(lines, "")
    delimiter = max(
        ",\t;", key=lambda each: len(next(csv.reader([first[: 2**16]], delimiter=each)))
    )
    reader, count = csv.reader(chain([first], lines), delimiter=delimiter, strict=True), 0
    try:
        with located("line 1, the header"):
            header = next(reader)
            chosen = _chosen(names := header if columns else [*map(str.lower, header)], columns)
            if twice := [column for column in chosen if names.count(column) > 1]:
                raise InputError(f"two columns are named {twice[0]!r}")
        for fields in reader:
            place = f"line {reader.line_num}"
            if reader.line_num > files.MAX_SKIPPED_LINES + 100 * count:
                raise InputError(f"{place}: the file is nearly all blank lines")
            is_blank = not any(fields) or (len(fields) == 1 < len(header) and fields[0].isspace())
            if is_blank or fields == header:  # Joined files repeat it.
                continue
            if len(fields) < len(header) or any(fields[len(header) :]):
                raise InputError(f"{place}: has {len(fields)} fields, and the header {len(header)}")
            count += 1
            yield from_dict(dict(zip(names, fields, strict=False)), chosen, f"{name}: {place}")
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: is not a row of a table ({error})") from None


class _Description(BaseModel):
    """What is needed of the `dataset.json` of HRM and TRM."""

    pad_id: int
    ignore_label_id: int | None
    seq_len: int
    vocab_size: int = Field(le=2**31)
    sets: list[str] = Field(min_length=1)
    num_puzzle_identifiers: int = 1


def read_split(folder: Path) -> tuple[Ints, Ints]:
    """The tokens [examples, length] of one split of HRM's. What is padding or unscored is −1."""
    if not (file := folder / "dataset.json").exists():
        splits = [str(each.parent) for each in sorted(folder.glob("*/dataset.json"))]
        advice = f"name one split: {' or '.join(splits)}" if splits else "it is no split of HRM's"
        raise InputError(f"{folder}: has no dataset.json; {advice}")
    with located(file), files.open_bytes(file) as opened:
        try:
            about = _Description.model_validate_json(opened.read())
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(": ".join([*map(str, first["loc"]), first["msg"]])) from None
    ignored, pairs = [IGNORED_BY_TORCH, about.ignore_label_id], []
    for name in about.sets:
        x = _tokens(folder / f"{name}__inputs.npy", about, [about.pad_id])
        y = _tokens(folder / f"{name}__labels.npy", about, [i for i in ignored if i is not None])
        if len(x) != len(y):
            raise InputError(f"{folder}: the set {name} has {len(x)} inputs and {len(y)} labels")
        if about.num_puzzle_identifiers > 1 and ((x[:, :-1] == ABSENT) & (x[:, 1:] >= 0)).any():
            raise InputError(
                "is laid out as ARC is, and ARC is not read: each of its puzzles has a rule of "
                "its own, which is known only by an identifier, and a model here learns one rule"
            )
        pairs.append((x, y))
    inputs, labels = map(np.concatenate, zip(*pairs, strict=True))
    return inputs, labels


def open_array(path: Path) -> np.ndarray:
    """A .npy file, of which nothing is read until it is used."""
    damaged = refusing("is not a whole .npy file of numbers ({})", ValueError)
    with refusing("cannot be read: {}", OSError), damaged:
        return np.lib.format.open_memmap(path, "r")


def _tokens(path: Path, about: _Description, absent: list[int]) -> Ints:
    with located(path):
        tokens = open_array(path)
        if tokens.shape[1:] != (about.seq_len,) or tokens.dtype.kind not in "iu":
            expected = f"expected integers [examples, {about.seq_len}]"
            raise InputError(f"{expected}, not {tokens.dtype} {list(tokens.shape)}")
        missing = np.isin(tokens, absent)
        for row, column in np.argwhere(~missing & ((tokens < 0) | (tokens >= about.vocab_size))):
            found = f"example {row + 1} has the token {tokens[row, column]}"
            raise InputError(f"{found}, but vocab_size is {about.vocab_size}")
    return np.where(missing, ABSENT, tokens.astype(np.int32))
