"""ISCAS `.bench`: `INPUT(x)`, `OUTPUT(y)` and `y = GATE(a, b, …)`, in any order.

ABC adds `LUT 0x… (a, b, …)`, `MUX`, `NXOR` and the constants `gnd` and `vdd`.
"""

import re
import reprlib

from keras_lss.runtime.files import Lines
from keras_lss.tasks.circuits.netlists.lowering import JOINED_BY, Gate, Table, narrowed
from keras_lss.tasks.circuits.netlists.netlist import Netlist
from keras_lss.tasks.circuits.netlists.wiring import ABC, Wiring, refusal, sequential

_NAME = r"[^\s(),=]++"
_PORT = re.compile(rf"(INPUT|OUTPUT)\s*\(\s*({_NAME})\s*\)", re.IGNORECASE)
_GATE = re.compile(
    rf"(?P<output>{_NAME})\s*+=\s*+(?P<word>\w++)\s*+(?:0[xX](?P<mask>[0-9a-fA-F]++)\s*+)?"
    rf"(?:\(\s*+(?P<inputs>{_NAME}(?:\s*+,\s*+{_NAME})*+)\s*+\))?"
)
_SPELLINGS = {"NXOR": "XNOR", "INV": "NOT", "BUFF": "BUF", "GND": "ZERO", "VDD": "ONE"}
_INPUTS = {"NOT": 1, "BUF": 1, "ZERO": 0, "ONE": 0, "MUX": 3}  # Other gates take one or more.
_MUX = Table(("11-", "0-1"))  # MUX(s, a, b) is a if s is 1, and else b.
_WIDEST_LUT = 24


def read_bench(lines: Lines, wiring: Wiring) -> Netlist:
    inputs, outputs = [], []
    for number, line in lines:
        line = line.partition("#")[0].strip()
        if "\ufffd" in line:
            raise refusal(number, "is not UTF-8 or UTF-16 text; save it as UTF-8")
        if gate := _GATE.fullmatch(line):
            _add_gate(number, gate, wiring)
        elif (port := _PORT.fullmatch(line)) and port[1].upper() == "INPUT":
            wiring.drive(number, port[2])
            inputs.append(port[2])
        elif port:
            wiring.read(number, (port[2],))
            outputs.append(port[2])
            wiring.allow(number, len(outputs), "there are {} outputs")
        elif line.count("(") > line.count(")"):
            raise refusal(number, "'(' is never closed; the line or the file is truncated")
        else:
            expected = "expected INPUT(x), OUTPUT(x) or x = GATE(a, b)"
            raise refusal(number, f"{expected}, found {line!r:.80}")
    return wiring.finish([tuple(inputs)], [tuple(outputs)])


def _add_gate(number: int, found: re.Match[str], wiring: Wiring) -> None:
    output, word, mask, listed = found.groups("")
    wiring.allow(number, listed.count(","), "the gate needs {} nodes")
    inputs, word = tuple(map(str.strip, listed.split(","))) if listed else (), word.upper()
    kind = _SPELLINGS.get(word, word)
    if "DFF" in word or "LATCH" in word:
        command = ABC.format(f"read_bench {wiring.file}; comb")
        raise sequential(number, f"{word:.20} holds state", command)
    if kind not in {*JOINED_BY, *_INPUTS, "LUT"}:
        known = ", ".join([*JOINED_BY, "NOT", "BUFF", "MUX", "LUT"])
        raise refusal(number, f"unknown gate {reprlib.repr(word)}; the gates are {known}")
    if (kind == "LUT") != bool(mask):
        raise refusal(number, "a LUT, and no other gate, has a mask, as in y = LUT 0x8 (a, b)")
    if len(inputs) != _INPUTS.get(kind, len(inputs) or 1):
        raise refusal(number, f"{word} cannot have {len(inputs)} inputs")
    if kind in ("MUX", "LUT"):
        table = _lookup_table(number, int(mask, 16), len(inputs), wiring) if mask else _MUX
        wiring.add_table(number, Gate(kind, inputs, output), table)
    else:
        kind = narrowed(kind, len(inputs)) if kind in JOINED_BY else kind
        wiring.add(number, kind, inputs, output)


def _lookup_table(number: int, mask: int, inputs: int, wiring: Wiring) -> Table:
    """Bit k of the mask is the output for the inputs that spell k, the first being the lowest."""
    if inputs > _WIDEST_LUT:
        raise refusal(number, f"a LUT has at most {_WIDEST_LUT} inputs, not {inputs:,}")
    if mask.bit_length() > 2**inputs:
        cause = f"a LUT of {inputs} inputs has {2**inputs:,} bits in its mask"
        raise refusal(number, f"{cause}, not {mask.bit_length():,}")
    wiring.allow(number, mask.bit_count() * inputs - 1, "the LUT needs {} nodes")
    ones = re.finditer("1", f"{mask:b}"[::-1])
    return Table(tuple(f"{one.start():0{inputs}b}"[::-1] for one in ones))
