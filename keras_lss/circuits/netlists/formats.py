"""Tell a netlist's format from its first line, and hand it to that format's reader."""

import os
import re
import reprlib
from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path

from keras_lss.circuits.netlists.aiger import read_aiger
from keras_lss.circuits.netlists.bench import read_bench
from keras_lss.circuits.netlists.bristol import read_bristol
from keras_lss.circuits.netlists.netlist import Netlist
from keras_lss.circuits.netlists.wiring import Lines, Wiring, refusal
from keras_lss.circuits.parser import max_characters
from keras_lss.errors import InputError, located
from keras_lss.runtime.files import (
    STANDARD_INPUT,
    as_text,
    open_bytes,
    open_text,
    source_name,
    source_of,
)

DEFAULT_MAX_WIRES = 262_144

_READ = "ISCAS .bench, AIGER (aag, aig) and Bristol Fashion"
_READERS: dict[str, Callable[[Lines, Wiring], Netlist]] = {
    r"a[ai]g\s+[0-9]": read_aiger,
    r"[0-9]+\s+[0-9]+$": read_bristol,
    r"(in|out)put\s*\(|[^\s=]+\s*=\s*(n?and|x?n?or|not|buff?|dff)\s*\(": read_bench,
}
# Formats that are refused by name: how they start, and their files' endings.
_OTHERS = {
    "BLIF": (r"\.(model|inputs|names)\b", ".blif"),
    "PLA": (r"\.(i|o|type)\s", ".pla"),
    "Verilog": (r"module\s[^=]*$|`timescale|\(\*", ".v .sv"),
    "VHDL": (r"(library|entity)\s[^=]*$", ".vhd .vhdl"),
    "EDIF": (r"\(edif\b", ".edf .edif"),
    "DIMACS CNF": (r"p\s+cnf\s+[0-9]", ".cnf"),
    "BTOR": (r"[0-9]+\s+sort\s+bitvec", ".btor .btor2"),
}


def read_netlist(path: str | os.PathLike[str], max_nodes: int = DEFAULT_MAX_WIRES) -> Netlist:
    """Read ISCAS `.bench`, AIGER or Bristol Fashion, gzipped or not. `-` is standard input."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected the path of a netlist, not {type(path).__name__}")
    path, wiring, limit = Path(path), Wiring(max_nodes), max_characters(max_nodes)
    with located(source_name(path)), open_bytes(source_of(path)) as file:
        if file.peek(4).startswith(b"aig "):
            lines = _lines(lambda size: file.readline(size).decode(errors="replace"), limit)
            return read_aiger(lines, wiring, file)
        lines = _lines(as_text(file).readline, limit)
        number, first = next(lines, (1, ""))
        if first.lstrip().startswith("aig"):
            raise refusal(number, "binary AIGER that was saved as text cannot be read")
        if reader := _reader(first) or (
            read_bench if first and _ending(path) == ".bench" else None
        ):
            return reader(chain([(number, first)], lines), wiring)
        if other := _other_format(first, path):
            raise refusal(number, f"this is {other}, which is not read; the formats are {_READ}")
        if not first:
            raise refusal(number, "the netlist is empty")
        raise refusal(number, f"{reprlib.repr(first.strip())} starts none of {_READ}")


def is_netlist(path: str | os.PathLike[str]) -> bool:
    """Whether the file starts as a netlist, of a format that is read or refused by name.

    A pipe is never one, since looking would use up its start.
    """
    path = Path(path)
    try:
        if path == STANDARD_INPUT or not path.is_file():
            return False
        with open_text(path) as file:
            _, first = next(_lines(file.readline, 100_000), (1, ""))
    except (InputError, OSError):
        first = ""
    named = _ending(path) in (".bench", ".aag", ".aig")
    return named or bool(_reader(first) or _other_format(first, path))


def _lines(readline: Callable[[int], str], limit: int) -> Lines:
    size = 0
    for number, line in enumerate(iter(partial(readline, limit + 1), ""), 1):
        if (size := size + len(line)) > limit:
            raise refusal(number, f"the netlist is longer than the limit of {limit:,} characters")
        if not line.isspace() and not line.lstrip().startswith(("#", "//")):
            yield number, line


def _starts(pattern: str, line: str) -> bool:
    return re.match(pattern, line.strip(), re.IGNORECASE) is not None


def _reader(first: str) -> Callable[[Lines, Wiring], Netlist] | None:
    return next((read for pattern, read in _READERS.items() if _starts(pattern, first)), None)


def _other_format(first: str, path: Path) -> str | None:
    for name, (pattern, endings) in _OTHERS.items():
        if _starts(pattern, first) or _ending(path) in endings.split():
            return name
    return None


def _ending(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix
