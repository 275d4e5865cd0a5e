"""Bristol Fashion: three lines of counts, then a gate a line. Wire 5 is named `w5`."""

import reprlib
from itertools import accumulate, islice, pairwise

from keras_lss.runtime.files import Lines
from keras_lss.tasks.circuits.netlists.lowering import CONSTANTS
from keras_lss.tasks.circuits.netlists.netlist import Netlist
from keras_lss.tasks.circuits.netlists.values import Wires
from keras_lss.tasks.circuits.netlists.wiring import Wiring, naturals, refusal

# Each word's gate, and the inputs that it takes for one output.
_GATES = {
    "XOR": ("XOR", 2),
    "AND": ("AND", 2),
    "INV": ("NOT", 1),
    "NOT": ("NOT", 1),
    "EQW": ("BUF", 1),
    "EQ": ("", 1),  # Its "input" is the constant 0 or 1.
    "MAND": ("AND", 2),  # The left operands, the right ones, and then as many outputs.
}


def read_bristol(lines: Lines, wiring: Wiring) -> Netlist:
    header = list(islice(lines, 3))
    number, line = header[0]
    gates, wires = naturals(number, line.split(), "the counts of gates and wires")
    wiring.allow(number, gates, "the header promises {} gates")
    wiring.allow(number, wires, "the header promises {} wires")
    number, line = header[-1]
    if len(header) < 3:
        raise refusal(number, "the file is truncated: it ends within its header of three lines")
    if line.split()[-1].upper() in _GATES:
        raise refusal(
            number,
            "a gate stands where the outputs are counted, as in the old Bristol Format. To make it "
            "Bristol Fashion, replace the line of widths 'A B C' with two: '2 A B' (or '1 A' if B "
            "is 0) and '1 C'",
        )
    names = tuple(f"w{wire}" for wire in range(wires))
    inputs = _values(*header[1], names, "input")
    outputs = _values(*header[2], names, "output")
    for value in inputs:
        for wire in value:
            wiring.drive(header[1][0], wire)

    count, by_number = 0, {name[1:]: name for name in names}.get
    for count, (number, line) in enumerate(lines, 1):
        if count > gates:
            raise refusal(number, f"there are more gates than the header's {gates:,}")
        match line.split():  # The first case is nearly every line, and four times as quick.
            case ["2", "1", a, b, c, "XOR" | "AND" as kind] if (
                (left := by_number(a)) and (right := by_number(b)) and (output := by_number(c))
            ):
                wiring.add(number, kind, (left, right), output)
            case words:
                _add_gate(number, words, names, wiring)
    if count < gates:
        raise refusal(number, f"the file is truncated: it has {count:,} of its {gates:,} gates")
    for value in outputs:
        wiring.read(header[2][0], value)
    return wiring.finish(inputs, outputs)


def _values(number: int, line: str, names: Wires, side: str) -> list[Wires]:
    """Inputs are the first wires, and outputs the last."""
    expected = f"the count of {side} values, and then the width of each"
    count, *widths = naturals(number, line.split(), expected)
    if count != len(widths) or 0 in widths:
        raise refusal(number, f"expected {expected}, found {reprlib.repr(line.strip())}")
    if sum(widths) > len(names):
        raise refusal(number, f"the {side}s need {sum(widths):,} wires, of {len(names):,} in all")
    bounds = accumulate(widths, initial=0 if side == "input" else len(names) - sum(widths))
    return [names[start:end] for start, end in pairwise(bounds)]


def _add_gate(number: int, words: list[str], names: Wires, wiring: Wiring) -> None:
    word = words.pop().upper()
    if word.isdigit():
        raise refusal(number, "the gate has no name; the line or the file is truncated")
    if word not in _GATES:
        known = ", ".join(_GATES)
        raise refusal(number, f"unknown or truncated gate {reprlib.repr(word)}; there are {known}")
    kind, arity = _GATES[word]
    numbers = naturals(number, words, f"counts and wires before {word}")
    wires = numbers[2:]
    count = max(1, len(wires) // 3) if word == "MAND" else 1
    reads = arity * count
    if numbers[:2] != [reads, count] or len(wires) != reads + count:
        raise refusal(number, f"expected '{reads} {count}' and {reads + count} wires before {word}")
    if max(wires[1:] if word == "EQ" else wires) >= len(names):
        raise refusal(number, f"the wire {max(wires)} is undefined: there are {len(names):,} wires")
    if word == "EQ":
        if wires[0] > 1:
            raise refusal(number, f"EQ sets a wire to 0 or 1, not {wires[0]}")
        wiring.add(number, CONSTANTS[wires[0]], (), names[wires[1]])
        return
    named = tuple([names[wire] for wire in wires])
    for gate in range(count):
        wiring.add(number, kind, named[gate:reads:count], named[reads + gate])
