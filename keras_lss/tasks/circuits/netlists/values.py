"""From the numbers that a user gives to the bits on input wires, and back to text."""

import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from numbers import Integral

from keras_lss.errors import InputError, located

Wires = tuple[str, ...]
Inputs = Sequence[int | str] | Mapping[str, int | str]

_BUS_WIRE = re.compile(r"(.+)\[([0-9]{1,9})\]")
_PREFIXED = re.compile(r"0x[0-9a-f]+|0b[01]+")
_DECIMAL = re.compile(r"0+|[1-9][0-9]*")  # 0110 could mean three numbers.


def format_value(value: int, width: int) -> str:
    """In hexadecimal, with as many digits as `width` bits need."""
    return f"0x{value:0{(width + 3) // 4}x}"


def assign_bits(declared: Sequence[Wires], inputs: Inputs) -> dict[str, int]:
    """Every input wire, in the declared order, with its bit. Each must be given exactly once."""
    every = [wire for wires in declared for wire in wires]
    entries = list(_entries(inputs))
    named = any(name is not None for name, _ in entries)
    by_name = _buses(every) | {wire: (wire,) for wire in every} if named else {}
    bits: dict[str, int] = {}
    position = 0
    for name, given in entries:
        if name is None:
            if (position := position + 1) > len(declared):
                raise InputError(f"too many input values: {_takes(declared)}")
            place, wires = f"input {position}", declared[position - 1]
        elif name in by_name:
            place, wires = f"input {name!r}", by_name[name]
        else:
            raise InputError(f"there is no input {name!r}; there are {_listed(every)}")
        with located(place):
            value = _number(given)
            if value >> len(wires):
                raise InputError(f"the value needs {value.bit_length():,} bits, not {len(wires):,}")
            for shift, wire in enumerate(wires):
                if wire in bits:
                    raise InputError(f"the wire {wire!r} is given twice")
                bits[wire] = value >> shift & 1
    if missing := [wire for wire in every if wire not in bits]:
        if len(bits) > sum(map(len, declared[:position])):  # Some were given by name.
            raise InputError(f"an input is missing: there is no value for {some(missing)}")
        raise InputError(f"input {position + 1} is missing: {_takes(declared)}")
    return {wire: bits[wire] for wire in every}


def _entries(inputs: Inputs) -> Iterator[tuple[str | None, object]]:
    if isinstance(inputs, Mapping):
        yield from ((str(name), value) for name, value in inputs.items())
        return
    if isinstance(inputs, str | bytes) or not isinstance(inputs, Iterable):
        raise InputError(f"inputs must be a list or a mapping, not {type(inputs).__name__}")
    for given in inputs:
        if isinstance(given, str) and "=" in given:
            name, _, value = given.rpartition("=")
            yield name.strip(), value
        else:
            yield None, given


def _number(given: object) -> int:
    if isinstance(given, Integral):
        if int(given) < 0:
            raise InputError("the value is negative; give its bits as a number from 0 up")
        return int(given)
    text = given.strip().lower().replace("_", "") if isinstance(given, str) else ""
    if _PREFIXED.fullmatch(text):
        return int(text, 0)
    if _DECIMAL.fullmatch(text):
        return int(Decimal(text))  # int() refuses very long numbers.
    raise InputError(
        f"{reprlib.repr(given)} is not a whole number from 0 up, "
        f"written as 0x…, as 0b… or in decimal with no leading zero"
    )


def _buses(wires: Iterable[str]) -> dict[str, Wires]:
    """The wires a[0], a[1], … are the bus a, whose lowest index is its least significant bit."""
    buses: dict[str, list[tuple[int, str]]] = {}
    for wire in wires:
        if match := _BUS_WIRE.fullmatch(wire):
            buses.setdefault(match[1], []).append((int(match[2]), wire))
    return {name: tuple(wire for _, wire in sorted(members)) for name, members in buses.items()}


def _listed(wires: Iterable[str]) -> str:
    names = dict.fromkeys(match[1] if (match := _BUS_WIRE.fullmatch(w)) else w for w in wires)
    return some(list(names)) or "none"


def _takes(declared: Sequence[Wires]) -> str:
    if not declared:
        return "the netlist takes none"
    count = "1 value" if len(declared) == 1 else f"{len(declared):,} values"
    return f"the netlist takes {count}, of {some([str(len(wires)) for wires in declared])} bits"


def some(words: Sequence[str]) -> str:
    return ", ".join(words if len(words) <= 8 else [*words[:8], "…"])
