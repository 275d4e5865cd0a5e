"""AIGER, as text (`aag`) or binary (`aig`): AND gates over literals, of which odd ones negate.

The wire of literal 6 is named `n6`, and its negation `n7`. Inputs and outputs take their
symbols, or `i0`, `o0` and so on.
"""

import re
import reprlib
from collections.abc import Iterator
from typing import IO

from keras_lss.errors import InputError
from keras_lss.runtime.files import Lines
from keras_lss.tasks.circuits.netlists.lowering import CONSTANTS
from keras_lss.tasks.circuits.netlists.netlist import Netlist
from keras_lss.tasks.circuits.netlists.wiring import ABC, Wiring, naturals, refusal, sequential

Rows = list[tuple[int, list[int]]]  # The literals of inputs, outputs or gates, with their lines.

_SYMBOL = re.compile(r"([io])([0-9]{1,18})\s+(.+)")


def read_aiger(lines: Lines, wiring: Wiring, binary: IO[bytes] | None = None) -> Netlist:
    """For the binary form, `binary` is the file that `lines` reads, without reading ahead."""
    number, line = next(lines)
    counts = naturals(number, line.split()[1:], "the counts M I L O A")
    if not 5 <= len(counts) <= 9:
        raise refusal(number, f"expected the five counts M I L O A, found {len(counts)}")
    variables, inputs, latches, outputs, ands, *properties = counts
    if latches:
        command = ABC.format(f"read_aiger {wiring.file if binary else 'out.aig'}; comb")
        to_binary = f'yosys -p "read_aiger {wiring.file}; write_aiger -symbols out.aig" && '
        raise sequential(number, "there are latches", command if binary else to_binary + command)
    if any(properties):
        raise refusal(number, "there are properties for a model checker, which are not read")
    wiring.allow(number, inputs + ands + outputs, "the header promises {} wires")
    if binary and variables != inputs + ands:
        raise refusal(number, f"M is {variables:,}, but I + L + A is {inputs + ands:,}")

    def rows(count: int, width: int, what: str) -> Rows:
        nonlocal number
        found: Rows = []
        while len(found) < count:
            number, line = next(lines, (number, ""))
            literals = naturals(number, line.split(), f"one of the {what}") if line else []
            # With no line end, the last literal may have lost a digit, if a longer one fits.
            if not line.endswith("\n") and (
                len(literals) < width or 0 < 5 * literals[-1] <= variables
            ):
                raise refusal(
                    number,
                    f"the file is truncated, or lacks its last line end: "
                    f"it has {len(found):,} of its {count:,} {what}",
                )
            if len(literals) != width:
                raise refusal(
                    number, f"each of the {what} has {width} literals, not {len(literals)}"
                )
            if max(literals) // 2 > variables:
                raise refusal(number, f"the literal {max(literals)} is undefined: M is {variables}")
            found.append((number, literals))
        return found

    ins = [(number, [2 * k + 2]) for k in range(inputs)] if binary else rows(inputs, 1, "inputs")
    outs = rows(outputs, 1, "outputs")
    if binary:
        gates = [(number + 1, gate) for gate in _binary_gates(binary, inputs, ands)]
    else:
        gates = rows(ands, 3, "gates")
    return _connect(ins, outs, gates, _port_names(lines, inputs, outputs), wiring)


def _binary_gates(file: IO[bytes], inputs: int, count: int) -> Iterator[list[int]]:
    """Each gate is two differences between its literals, in seven bits a byte."""
    for gate in range(count):
        literals = [2 * (inputs + gate + 1)]
        for _ in range(2):
            difference = 0
            for shift in range(0, 70, 7):
                if not (byte := file.read(1)):
                    raise InputError(
                        f"the file is truncated: it has {gate:,} of its {count:,} gates"
                    )
                difference |= (byte[0] & 0x7F) << shift
                if byte[0] < 0x80:
                    break
            literals.append(literals[-1] - difference)
        if literals[1] == literals[0] or literals[2] < 0:
            raise InputError(f"gate {gate + 1:,} is damaged: it must read earlier literals")
        yield literals


def _port_names(lines: Lines, inputs: int, outputs: int) -> list[str]:
    """Distinct names for the inputs and then the outputs, from the symbol table."""
    ports = [(side, k) for side, count in [("i", inputs), ("o", outputs)] for k in range(count)]
    symbols: dict[tuple[str, int], str | None] = dict.fromkeys(ports)
    for number, line in lines:
        if line.lstrip().startswith("c"):  # The rest is a comment, where ABC keeps binary data.
            break
        symbol = _SYMBOL.fullmatch(line.strip())
        if not symbol or (symbol[1], int(symbol[2])) not in symbols:
            found = reprlib.repr(line.strip())
            raise refusal(number, f"{found} follows the last gate, but names no input or output")
        symbols[symbol[1], int(symbol[2])] = symbol[3]
    names, taken = {}, set()
    for side, k in sorted(ports, key=lambda port: symbols[port] is None):  # A real name wins.
        name = symbols[side, k] or f"{side}{k}"
        while name in taken:
            name += f".{side}{k}"
        names[side, k] = name
        taken.add(name)
    return [names[port] for port in ports]


def _connect(ins: Rows, outs: Rows, gates: Rows, ports: list[str], wiring: Wiring) -> Netlist:
    for number, (literal, *_) in (*ins, *gates):
        if literal < 2 or literal % 2:
            raise refusal(number, f"an input or a gate has an even literal from 2, not {literal}")
    inputs, outputs = tuple(ports[: len(ins)]), tuple(ports[len(ins) :])
    names = {literal: name for (_, (literal,)), name in zip(ins, inputs, strict=True)}
    taken, prefix = {port.rstrip("0123456789") for port in ports}, "n"
    while prefix in taken:
        prefix += "_"

    def wire(number: int, literal: int) -> str:
        """A constant or a negation becomes a gate when it is first read."""
        if literal not in names:
            names[literal] = f"{prefix}{literal}"
            if literal < 2:
                wiring.add(number, CONSTANTS[literal], (), names[literal])
            elif literal % 2:
                wiring.add(number, "NOT", (wire(number, literal - 1),), names[literal])
        return names[literal]

    for number, (literal,) in ins:
        wiring.drive(number, names[literal])
    for number, (literal, left, right) in gates:
        wiring.add(number, "AND", (wire(number, left), wire(number, right)), wire(number, literal))
    for (number, (literal,)), name in zip(outs, outputs, strict=True):
        wiring.add(number, "NOT" if literal % 2 else "BUF", (wire(number, literal & ~1),), name)
    return wiring.finish([inputs], [outputs])
