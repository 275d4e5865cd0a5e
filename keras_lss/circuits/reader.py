"""Circuit files: one circuit as text, or many as JSON."""

import os
import reprlib
import stat
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from keras_lss.circuits.arrivals import as_they_arrive
from keras_lss.circuits.circuit import OPERATORS, Circuit, Signature, describe_task
from keras_lss.circuits.json_entries import json_entries, next_content
from keras_lss.circuits.parser import max_characters, parse_for
from keras_lss.circuits.printer import to_text
from keras_lss.errors import InputError, located, refuse_newer
from keras_lss.runtime.files import numbered_lines, open_text, source_name, source_of
from keras_lss.runtime.limits import DEFAULT_MAX_NODES

FORMAT = 1


class Record(NamedTuple):
    circuit: Circuit
    values: dict[str, int]  # What the file says the answers are; often nothing.
    place: str


def as_record(
    circuit: Circuit, signature: Signature, values: Mapping[str, int], depth: int
) -> dict[str, Any]:
    """The JSON object for one circuit, which says what task it is for."""
    record = {
        "circuit": to_text(circuit),
        "values": {name: int(value) for name, value in values.items()},
        "depth": int(depth),
        "modulus": signature.modulus,
    }
    if signature.words is not None:
        record |= {"operators": list(signature.words), "tables": signature.digest}
    return record | {"keras_lss_format": FORMAT}


def read_circuits(
    path: Path, signature: Signature, max_nodes: int = DEFAULT_MAX_NODES
) -> Iterator[Record]:
    """Stream the circuits in `path`. It holds JSON if it starts with a brace or a bracket."""
    name, limit = source_name(path), max_characters(max_nodes)
    with located(name), open_text(source_of(path)) as file:
        lines = numbered_lines(file, limit)
        number, first = next_content(lines, limit) or (1, "")
        if not first.lstrip().startswith(("{", "[")):
            text = "\n" * (number - 1) + first + file.read(limit)
            yield Record(parse_for(text, signature, max_nodes), {}, name)
            return
        for place, entry in json_entries(chain([(number, first)], lines), limit):
            with located(place):
                circuit, values = _read_entry(entry, signature, max_nodes)
            yield Record(circuit, values, f"{name}: {place}")


def read_in_groups(
    path: Path, signature: Signature, max_nodes: int = DEFAULT_MAX_NODES
) -> Iterator[list[Record]]:
    """All of a regular file in one list; from a pipe, what has arrived whenever it pauses."""
    records = read_circuits(path, signature, max_nodes)
    if _may_pause(path):
        yield from as_they_arrive(records)
    else:
        yield list(records)


def _may_pause(path: Path) -> bool:
    try:
        source = source_of(path)
        status = source.stat() if isinstance(source, Path) else os.fstat(source.fileno())
    except (OSError, ValueError):  # If it cannot be read, reading it says why.
        return False
    return not stat.S_ISREG(status.st_mode)


def _read_entry(
    entry: object, signature: Signature, max_nodes: int
) -> tuple[Circuit, dict[str, int]]:
    if not isinstance(entry, dict) or not isinstance(entry.get("circuit"), str):
        raise InputError('expected an object with a string under "circuit"')
    refuse_newer(entry.get("keras_lss_format"), FORMAT)
    _refuse_other_tasks(entry, signature)
    with located('in "circuit"'):
        circuit = parse_for(entry["circuit"], signature, max_nodes)

    values = {} if entry.get("values") is None else entry["values"]
    if not isinstance(values, dict) or not all(map(_is_whole, values.values())):
        raise InputError('"values" must map names to integers')
    if unknown := values.keys() - set(circuit.names):
        raise InputError(f'"values" has {min(unknown)!r}, which the circuit does not define')
    if signature.words is not None:
        for name, value in values.items():
            if not 0 <= value < signature.modulus:
                raise InputError(
                    f'"values" gives {name!r} the value {reprlib.repr(value)}, '
                    f"but this task's symbols are 0 to {signature.modulus - 1}"
                )
    return circuit, {name: int(value) % signature.modulus for name, value in values.items()}


def _refuse_other_tasks(entry: dict[str, Any], signature: Signature) -> None:
    modulus, words, tables = (entry.get(key) for key in ("modulus", "operators", "tables"))
    if modulus is not None and not _is_whole(modulus):
        raise InputError(f'"modulus" must be an integer, not {reprlib.repr(modulus)}')
    if words is not None and not (isinstance(words, list) and all(type(w) is str for w in words)):
        raise InputError(f'"operators" must be a list of words, not {reprlib.repr(words)}')

    known = {word.upper() for word in signature.words or OPERATORS}
    # What `as_record` writes for arithmetic has a modulus and no operators.
    arithmetic = words is None and modulus is not None and "keras_lss_format" in entry
    if any(word.upper() not in known for word in words or ()):
        theirs = f"the operators {', '.join(words or ())}"
    elif modulus is not None and modulus != signature.modulus:
        theirs = f"modulus {int(modulus)}"
    elif tables is not None and signature.words is None:
        theirs = "operators defined by tables"
    elif tables is not None and signature.digest not in (None, tables):
        theirs = "other tables of the same size"
    elif tables is None and arithmetic and signature.words is not None:
        theirs = describe_task(signature.modulus, None)
    else:
        return
    ours = describe_task(signature.modulus, signature.words)
    raise InputError(f"the circuit is for {theirs}, but the model is for {ours}")


def _is_whole(value: object) -> bool:
    """Data-frame libraries write 7 as 7.0."""
    return type(value) is int or (type(value) is float and value.is_integer())
