"""ISCAS `.bench`: `INPUT(x)`, `OUTPUT(y)` and `y = GATE(a, b, …)`, in any order."""

import re
import reprlib

from keras_lss.circuits.netlists.gates import JOINED_BY
from keras_lss.circuits.netlists.netlist import Netlist
from keras_lss.circuits.netlists.wiring import SEQUENTIAL, Lines, Wiring, refusal

_NAME = r"[^\s(),=]++"
_PORT = re.compile(rf"(INPUT|OUTPUT)\s*\(\s*({_NAME})\s*\)", re.IGNORECASE)
_GATE = re.compile(rf"({_NAME})\s*=\s*(\w++)\s*(?:\(\s*({_NAME}(?:\s*,\s*{_NAME})*+)\s*\))?")
_ONE_INPUT = {"NOT": "NOT", "INV": "NOT", "BUF": "BUF", "BUFF": "BUF"}
_NO_INPUT = {"GND": "ZERO", "VDD": "ONE"}  # As ABC writes constants.


def read_bench(lines: Lines, wiring: Wiring) -> Netlist:
    inputs, outputs = [], []
    for number, line in lines:
        line = line.partition("#")[0].strip()
        if "\ufffd" in line:
            raise refusal(number, "is not UTF-8 or UTF-16 text; save it as UTF-8")
        if gate := _GATE.fullmatch(line):
            wires = tuple(map(str.strip, gate[3].split(","))) if gate[3] else ()
            wiring.add(number, _kind(number, gate[2].upper(), len(wires)), wires, gate[1])
        elif (port := _PORT.fullmatch(line)) and port[1].upper() == "INPUT":
            wiring.drive(number, port[2])
            inputs.append(port[2])
        elif port:
            wiring.read(number, (port[2],))
            outputs.append(port[2])
        elif line.count("(") > line.count(")"):
            raise refusal(number, "'(' is never closed; the line or the file is truncated")
        else:
            expected = "expected INPUT(x), OUTPUT(x) or x = GATE(a, b)"
            raise refusal(number, f"{expected}, found {reprlib.repr(line)}")
    return wiring.finish([tuple(inputs)], [tuple(outputs)])


def _kind(number: int, word: str, count: int) -> str:
    if word in JOINED_BY and count > 1:
        return word
    if word in JOINED_BY and count == 1:
        return "BUF" if JOINED_BY[word] == word else "NOT"
    if word in _ONE_INPUT and count == 1:
        return _ONE_INPUT[word]
    if word in _NO_INPUT and count == 0:
        return _NO_INPUT[word]
    if "DFF" in word or "LATCH" in word:
        raise refusal(number, f"{word} holds state, so {SEQUENTIAL}")
    if word in JOINED_BY | _ONE_INPUT | _NO_INPUT:
        raise refusal(number, f"{word} cannot have {count} inputs")
    known = ", ".join([*JOINED_BY, "NOT", "BUFF"])
    raise refusal(number, f"unknown gate {reprlib.repr(word)}; the gates are {known}")
