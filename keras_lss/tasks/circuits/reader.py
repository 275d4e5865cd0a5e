"""Circuit files: one circuit as text, or many as JSON Lines, indented objects or an array."""

import json
import re
import reprlib
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from keras_lss.errors import InputError, located, refuse_newer
from keras_lss.runtime.files import Lines, content_lines, open_text, source_name, source_of
from keras_lss.runtime.limits import DEFAULT_MAX_NODES
from keras_lss.tasks.circuits.circuit import OPERATORS, Circuit, Signature, describe_task
from keras_lss.tasks.circuits.parser import max_characters, parse_for
from keras_lss.tasks.circuits.printer import to_text

FORMAT = 1

_DECODER = json.JSONDecoder(strict=False)
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_GAP = re.compile(r"[\s,]*")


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
        lines = content_lines(file, limit)
        number, first = next(lines, (1, ""))
        if not first.lstrip().startswith(("{", "[")):
            text = "\n" * (number - 1) + first + file.read(limit)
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
        from keras_lss.tasks.circuits.netlists.formats import format_of

        if found := format_of(text[:10_000].lstrip().partition("\n")[0], path):
            raise InputError(
                f"this is a netlist ({found.name}), which `keras-lss simulate` takes"
            ) from None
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


def _json_entries(lines: Lines, limit: int) -> Iterator[tuple[str, object]]:
    """Yield each entry, with its place, as soon as its last line has been read."""
    one_a_line = False
    for number, text in lines:
        # Once a file is known for JSON Lines, a line cut short is an error, with no waiting.
        if not one_a_line or text.strip() in ("{", "["):
            whole = _until_closed(number, text, lines, limit)
            one_a_line, text = whole == text, whole
        yield from _entries(number, text.replace("\xa0", " ").strip())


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
        if size > limit:
            raise InputError(
                f"line {start}: the JSON value that starts here is over the limit of {limit:,} "
                f"characters; write one object a line (JSON Lines)"
            )
    return "".join(parts)


def _entries(number: int, text: str) -> Iterator[tuple[str, object]]:
    try:
        value = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        cause = "it ends too soon" if error.pos >= len(text) else error.msg.removesuffix(" at")
        raise InputError(
            f"line {number + error.lineno - 1}: not JSON ({cause}: column {error.colno})"
        ) from None
    except (ValueError, RecursionError):
        raise InputError(
            f"line {number}: not JSON (too deeply nested or too long a number)"
        ) from None
    if not isinstance(value, list):
        yield f"line {number}", value
        return
    if not value:
        raise InputError(f"line {number}: the array is empty: it has no circuit")
    counted, end = 0, 1
    for index, entry in enumerate(value, 1):
        start = gap.end() if (gap := _GAP.match(text, end)) else end
        number, counted = number + text.count("\n", counted, start), start
        end = _DECODER.raw_decode(text, start)[1]
        yield f"line {number}, entry {index}", entry
