"""Circuit files: one circuit as text, or many as JSON Lines, indented objects or an array."""

import json
import re
import reprlib
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from keras_lss.errors import InputError, located, refuse_newer
from keras_lss.runtime.files import Lines, content_lines, open_text, source_name, source_of
from keras_lss.runtime.machine import DEFAULT_MAX_NODES
from keras_lss.tasks.circuits.circuit import OPERATORS, Circuit, Signature, describe_task, to_text
from keras_lss.tasks.circuits.netlist_files import is_netlist
from keras_lss.tasks.circuits.parser import max_characters, parse_for

FORMAT = 1

_DECODER = json.JSONDecoder(strict=False)
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_MOST_LINES = 500_000  # Of one JSON value,
_MOST_ITEMS = 9_000_000  # and its commas and brackets: two for each node of the largest circuit.


class Record(NamedTuple):
    circuit: Circuit
    values: dict[str, int]  # What the file says the answers are; often nothing.
    place: str


def as_record(
    circuit: Circuit, signature: Signature, values: Mapping[str, int], depth: int
) -> dict[str, object]:
    """The JSON object for one circuit, which says what task it is for."""
    record: dict[str, object] = {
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
        lines = content_lines(file, limit)
        number, first = next(lines, (1, ""))
        if not first.lstrip().startswith(("{", "[")):
            rest = iter(partial(file.read, 2**20), "")
            text = "".join(["\n" * (number - 1), first, *islice(rest, limit // 2**20 + 1)])
            yield Record(_parse_file(text, path, signature, max_nodes), {}, name)
            return
        for place, entry in _json_entries(chain([(number, first)], lines), limit):
            with located(place):
                circuit, values = _read_entry(entry, signature, max_nodes)
            yield Record(circuit, values, f"{name}: {place}")


def _parse_file(text: str, path: Path, signature: Signature, max_nodes: int) -> Circuit:
    try:
        return parse_for(text, signature, max_nodes)
    except InputError:
        if is_netlist(path):
            raise InputError("this is a netlist, which `keras-lss simulate` takes") from None
        raise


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
    if signature.words and not all(0 <= value < signature.modulus for value in values.values()):
        raise InputError(f'"values" must be symbols of this task: 0 to {signature.modulus - 1}')
    return circuit, {name: int(value) % signature.modulus for name, value in values.items()}


def _refuse_other_tasks(entry: Mapping[str, object], signature: Signature) -> None:
    modulus, words, tables = (entry.get(key) for key in ("modulus", "operators", "tables"))
    known = {word.upper() for word in signature.words or OPERATORS}
    if words and not (isinstance(words, list) and {str(word).upper() for word in words} <= known):
        theirs = f"the operators {reprlib.repr(words)}"
    elif modulus not in (None, signature.modulus):
        theirs = f"modulus {reprlib.repr(modulus)}"
    elif tables not in (None, signature.digest):
        theirs = "other tables"
    elif signature.words and modulus and not (words or tables) and "keras_lss_format" in entry:
        theirs = describe_task(signature.modulus, None)  # As `as_record` writes arithmetic.
    else:
        return
    ours = describe_task(signature.modulus, signature.words)
    raise InputError(f"the circuit is for {theirs}, but the model is for {ours}")


def _is_whole(value: object) -> bool:
    """Data-frame libraries write 7 as 7.0."""
    return type(value) is int or (type(value) is float and value.is_integer())


def _json_entries(lines: Lines, limit: int) -> Iterator[tuple[str, object]]:
    """Yield each entry, with its place, as soon as its last line has been read."""
    one_a_line = False
    for number, text in lines:
        _check_items(number, text)
        # Once a file is known for JSON Lines, a line cut short is an error, with no waiting.
        if not one_a_line or text.strip() in ("{", "["):
            whole = _until_closed(number, text, lines, limit)
            one_a_line, text = whole == text, whole
            _check_items(number, text)
        yield from _entries(number, text.replace("\xa0", " ").strip())


def _check_items(number: int, text: str) -> None:
    if len(text) > _MOST_ITEMS and sum(map(text.count, ",[{")) > _MOST_ITEMS:
        raise InputError(f"line {number}: over the limit of {_MOST_ITEMS:,} commas and brackets")


def _depth(line: str) -> int:
    bare = _STRING.sub("", line)
    return bare.count("{") + bare.count("[") - bare.count("}") - bare.count("]")


def _until_closed(start: int, first: str, lines: Lines, limit: int) -> str:
    parts, depth, size, last = [first], _depth(first), len(first), start
    while depth > 0 and (following := next(lines, None)):
        number, line = following
        if line.startswith("{") and first.startswith('{"'):
            break  # The next of some JSON Lines, whose first was cut short.
        parts += ["\n" * (number - last - 1), line]  # Skipped lines still count in a place.
        depth, size, last = depth + _depth(line), size + len(line), number
        if size > limit or number - start > _MOST_LINES:
            raise InputError(
                f"line {start}: the JSON value that starts here is over the limit of {limit:,} "
                f"characters or {_MOST_LINES:,} lines; write one object a line (JSON Lines)"
            )
    return "".join(parts)


def _entries(number: int, text: str) -> Iterator[tuple[str, object]]:
    try:
        value = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        place = f"line {number + error.lineno - 1}"
        raise InputError(f"{place}: not JSON ({error.msg}: column {error.colno})") from None
    except (ValueError, RecursionError):
        raise InputError(f"line {number}: not JSON (too deep, or too long a number)") from None
    if value == []:
        raise InputError(f"line {number}: the array is empty: it has no circuit")
    if isinstance(value, list):
        yield from ((f"line {number}, entry {at}", entry) for at, entry in enumerate(value, 1))
    else:
        yield f"line {number}", value
