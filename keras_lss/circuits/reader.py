"""Circuit files: one circuit as text, or many as JSON Lines."""

import json
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

from keras_lss.circuits.circuit import Circuit
from keras_lss.circuits.parser import MAX_CHARACTERS, parse
from keras_lss.errors import InputError, located, refuse_newer
from keras_lss.files import open_text

FORMAT = 1
STANDARD_INPUT = Path("-")


class Record(NamedTuple):
    circuit: Circuit
    values: dict[str, int]  # What the file says the answers are; often nothing.
    place: str


def read_circuits(path: Path, modulus: int) -> Iterator[Record]:
    """Stream the circuits in `path`. It holds JSON Lines if it starts with a brace."""
    name = "standard input" if path == STANDARD_INPUT else str(path)
    with located(name), open_text(sys.stdin.buffer if path == STANDARD_INPUT else path) as file:
        lines = ((number, line) for number, line in _lines(file) if line.strip())
        number, first = next(lines, (1, ""))
        if first.lstrip().startswith("["):
            raise InputError(f"line {number}: a JSON array; write one object a line (JSON Lines)")
        if not first.lstrip().startswith("{"):
            text = "\n" * (number - 1) + first + file.read(MAX_CHARACTERS)
            yield Record(parse(text, modulus), {}, name)
            return
        for number, line in chain([(number, first)], lines):  # noqa: B020
            with located(f"line {number}"):
                circuit, values = _parse_json(line, modulus)
            yield Record(circuit, values, f"{name}: line {number}")


def _lines(file: IO[str]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_CHARACTERS:
            raise InputError(f"line {number}: over the limit of {MAX_CHARACTERS:,} characters")
        yield number, line.removeprefix("\ufeff")  # Joined files keep their BOMs.


def _parse_json(line: str, modulus: int) -> tuple[Circuit, dict[str, int]]:
    try:
        entry = json.loads(line.replace("\xa0", " ").strip(), strict=False)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "too deeply nested or too long a number")
        raise InputError(f"not JSON ({cause}); each line must be one whole object") from None
    if not isinstance(entry, dict) or not isinstance(entry.get("circuit"), str):
        raise InputError('expected an object with a string under "circuit"')
    refuse_newer(entry.get("keras_lss_format"), FORMAT)
    with located('in "circuit"'):
        circuit = parse(entry["circuit"], modulus)

    values = {} if entry.get("values") is None else entry["values"]
    if not isinstance(values, dict) or not all(map(_is_whole, values.values())):
        raise InputError('"values" must map names to integers')
    if unknown := values.keys() - set(circuit.names):
        raise InputError(f'"values" has {min(unknown)!r}, which the circuit does not define')
    return circuit, {name: int(value) % modulus for name, value in values.items()}


def _is_whole(value: object) -> bool:
    """Data-frame libraries write 7 as 7.0."""
    return type(value) is int or (type(value) is float and value.is_integer())
