"""The entries of a JSON file with their lines: JSON Lines, indented objects, or an array."""

import json
import re
from collections.abc import Iterator

from keras_lss.errors import InputError

Lines = Iterator[tuple[int, str]]

_DECODER = json.JSONDecoder(strict=False)
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_GAP = re.compile(r"[\s,]*")


def next_content(lines: Lines, limit: int) -> tuple[int, str] | None:
    """The next line that is neither blank nor a comment."""
    skipped = 0
    for number, line in lines:
        if line.lstrip()[:1] not in ("", "#"):
            return number, line
        if (skipped := skipped + len(line)) > limit:
            raise InputError(f"line {number}: over the limit of {limit:,} characters")
    return None


def json_entries(lines: Lines, limit: int) -> Iterator[tuple[str, object]]:
    """Yield each entry, with its place, as soon as its last line has been read."""
    one_a_line = False
    while content := next_content(lines, limit):
        number, text = content
        # Once a file is known for JSON Lines, a line cut short is an error, with no waiting.
        if not one_a_line or text.strip() in ("{", "["):
            whole = _until_closed(number, text, lines, limit)
            one_a_line, text = whole == text, whole
        yield from _entries(number, text.replace("\xa0", " ").strip())


def _depth(line: str) -> int:
    bare = _STRING.sub("", line)
    return bare.count("{") + bare.count("[") - bare.count("}") - bare.count("]")


def _until_closed(start: int, first: str, lines: Lines, limit: int) -> str:
    parts, depth, size = [first], _depth(first), len(first)
    while depth > 0 and (following := next(lines, None)):
        line = following[1]
        if line.startswith("{") and first.startswith('{"'):
            break  # The next of some JSON Lines, whose first was cut short.
        parts.append(line)
        depth, size = depth + _depth(line), size + len(line)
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
