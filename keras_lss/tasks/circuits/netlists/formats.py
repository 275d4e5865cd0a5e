"""Read a netlist: ISCAS `.bench`, BLIF, AIGER or Bristol Fashion, as its first line tells."""

import io
import os
import re
import reprlib
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain, islice, pairwise
from pathlib import Path
from typing import IO, NamedTuple

from keras_lss.errors import InputError, located
from keras_lss.runtime import files
from keras_lss.runtime.files import Lines
from keras_lss.runtime.progress import warn
from keras_lss.tasks.circuits.circuit import CycleError, operands_first
from keras_lss.tasks.circuits.netlists.netlist import (
    CONSTANTS,
    JOINED_BY,
    Gate,
    Netlist,
    Table,
    Wires,
    narrowed,
)
from keras_lss.tasks.circuits.parser import max_characters

# Commands that write BLIF, with {} for the one that reads. Yosys comes with its own copy of ABC.
YOSYS = 'yosys -p "{}; synth -flatten -auto-top; async2sync; dffunmap; write_blif out.blif"'
ABC = 'yosys-abc -c "{}; write_blif out.blif"'


def refusal(line: int, cause: str) -> InputError:
    return InputError(f"line {line}: {cause}")


def sequential(line: int, cause: str, command: str) -> InputError:
    return refusal(
        line,
        f"{cause}, so the circuit is sequential, and only combinational ones can be simulated. "
        f"This makes an input and an output of each flip-flop: {command}",
    )


def naturals(line: int, words: Sequence[str], expected: str) -> list[int]:
    digits = "".join(words)
    if not (digits.isascii() and digits.isdigit() and max(map(len, words)) < 100):
        raise refusal(line, f"expected {expected}, found {reprlib.repr(' '.join(words))}")
    return list(map(int, words))


class Wiring:
    """Collects the wires as a reader meets them, and checks how they are connected."""

    def __init__(self, max_nodes: int, file: str) -> None:
        self.max_nodes = max_nodes
        self.file = file  # As it stands in a command that converts it.
        self.nodes = 0  # With wide gates and tables split into gates of two inputs.
        self.gates: list[Gate] = []
        self.tables: dict[str, Table] = {}
        self.driven_at: dict[str, int] = {}
        self.awaited_at: dict[str, int] = {}  # Wires that were read before they were driven.

    def allow(self, line: int, count: int, what: str) -> None:
        """Refuse a count before anything of that size is made. `what` has {} for the count."""
        if count > self.max_nodes:
            limit = f"more than the model's limit of {self.max_nodes:,} nodes"
            raise refusal(line, f"{what.format(f'{count:,}')}, {limit}")

    def drive(self, line: int, wire: str, nodes: int = 1) -> None:
        if wire in self.driven_at:
            first = self.driven_at[wire]
            raise refusal(line, f"the wire {wire!r:.80} is driven twice, first at line {first}")
        self.driven_at[wire] = line
        self.nodes += nodes
        if self.nodes > self.max_nodes:
            raise refusal(
                line, f"the netlist needs more than the model's limit of {self.max_nodes:,} nodes"
            )

    def read(self, line: int, wires: Wires) -> None:
        for wire in wires:
            if wire not in self.driven_at:
                self.awaited_at.setdefault(wire, line)

    def add(self, line: int, kind: str, inputs: Wires, output: str) -> None:
        self.read(line, inputs)
        self.drive(line, output, len(inputs) - 1 if len(inputs) > 2 else 1)
        self.gates.append(Gate(kind, inputs, output))

    def add_table(self, line: int, gate: Gate, table: Table) -> None:
        factors = sum(len(row) - row.count("-") or 2 for row in table.rows)
        negations = sum("0" in cells for cells in zip(*table.rows, strict=True))
        self.read(line, gate.inputs)
        self.drive(line, gate.output, max(1, factors - 1) + negations)
        self.gates.append(gate)
        self.tables[gate.output] = table

    def finish(self, inputs: Sequence[Wires], outputs: Sequence[Wires]) -> Netlist:
        for wire, line in self.awaited_at.items():
            if wire not in self.driven_at:
                cause = "is undefined: no input or gate drives it"
                raise refusal(line, f"the wire {wire!r:.80} {cause}")
        if not any(outputs):
            raise refusal(max(self.driven_at.values(), default=1), "the netlist has no output")
        return Netlist(tuple(filter(None, inputs)), tuple(outputs), self._ordered(), self.tables)

    def _ordered(self) -> tuple[Gate, ...]:
        if not self.awaited_at:
            return tuple(self.gates)
        wires = [gate.output for gate in self.gates]
        index = {wire: position for position, wire in enumerate(wires)}
        operands = [[index.get(wire, -1) for wire in gate.inputs] for gate in self.gates]
        try:
            return tuple(self.gates[position] for position in operands_first(operands, wires))
        except CycleError as error:
            raise refusal(self.driven_at[wires[error.nodes[0]]], str(error)) from None


# ISCAS .bench: INPUT(x), OUTPUT(y) and y = GATE(a, b, …), in any order. ABC adds
# LUT 0x… (a, b, …), MUX, NXOR and the constants gnd and vdd.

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


# BLIF: one flat model, whose gates are .names tables.

Statement = tuple[int, list[str]]  # The words of a line and of those that continue it.

_ROW = re.compile(r"[-01]*")
# Timing, and Yosys's remarks on a cell. None changes what the logic computes.
_IGNORED = re.compile(
    r"\.(area|delay|wire|wire_load_slope|and_gate_delay|attr|param|cname|clock|"
    r"(default_)?(max_)?(input|output)_(arrival|required|drive|load))"
)


def read_blif(lines: Lines, wiring: Wiring) -> Netlist:
    inputs: list[str] = []
    outputs: list[str] = []
    root: list[str] = []  # The first model's name.
    ended, statements = False, _with_rows(_statements(lines, wiring), wiring)
    for (number, (command, *wires)), rows in statements:
        if ended or (command == ".model" and (inputs or outputs)):
            raise _unread(number, command, root, wiring)
        if command == ".model":
            root = root or wires
        elif command == ".inputs":
            inputs += wires
            for wire in wires:
                wiring.drive(number, wire)
        elif command == ".outputs":
            outputs += wires
            wiring.allow(number, len(outputs), "there are {} outputs")
            wiring.read(number, tuple(wires))
        elif command == ".names" and wires:
            _add_table(number, Gate("TABLE", tuple(wires[:-1]), wires[-1]), rows, wiring)
        elif command in (".conn", ".barbuf") and len(wires) == 2:
            wiring.add(number, "BUF", (wires[0],), wires[1])
        elif command == ".exdc":  # The rest says where any output would do.
            ended = any(words[0] == ".end" for (_, words), _ in statements)
        elif command == ".end":
            ended = True
        elif not _IGNORED.fullmatch(command):
            raise _unread(number, command, root, wiring)
    netlist = wiring.finish([tuple(inputs)], [tuple(outputs)])
    if not ended:
        warn("the netlist has no .end; if the file was cut short, its last table may lack rows")
    return netlist


def _statements(lines: Lines, wiring: Wiring) -> Iterator[Statement]:
    """A backslash at the end of a line continues it."""
    start = 0
    words: list[str] = []
    for number, line in lines:
        line = line.partition("#")[0].rstrip()
        if "\ufffd" in line:
            raise refusal(number, "is not UTF-8 or UTF-16 text; save it as UTF-8")
        start = start if words else number
        words += line.removesuffix("\\").split()
        wiring.allow(start, len(words) - 2, "the line names over {} wires")
        if words and not line.endswith("\\"):
            yield start, words
            words = []
    if words:
        raise refusal(start, "the file is truncated: its last line ends with a backslash")


def _with_rows(
    statements: Iterator[Statement], wiring: Wiring
) -> Iterator[tuple[Statement, list[Statement]]]:
    """Each command, with the rows under it if it is `.names`."""
    command: Statement | None = None
    rows: list[Statement] = []
    for number, words in statements:
        if command and command[1][0] == ".names" and not words[0].startswith("."):
            rows.append((number, words))
            wiring.allow(number, len(rows), "the table has {} rows")
            continue
        if command:
            yield command, rows
        command, rows = (number, [words[0].lower(), *words[1:]]), []
    if command:
        yield command, rows


def _add_table(line: int, gate: Gate, rows: list[Statement], wiring: Wiring) -> None:
    """The rows list where the output is 1, or else where it is 0. With no row, it is always 0."""
    width, value = len(gate.inputs), rows[0][1][-1] if rows else "1"
    patterns = tuple("".join(words[:-1]) for _, words in rows)
    for (number, words), pattern in zip(rows, patterns, strict=True):
        if len(pattern) != width or not _ROW.fullmatch(pattern) or words[-1] not in ("0", "1"):
            expected = f"expected a row with 0, 1 or - for each of {width} inputs, and then 0 or 1"
            raise refusal(number, f"{expected}; found {' '.join(words)!r:.80}")
        if words[-1] != value:
            raise refusal(
                number, "a table lists the rows that give 1 or those that give 0, not both"
            )
    if gate.inputs:
        wiring.add_table(line, gate, Table(patterns, int(value)))
    else:
        wiring.add(line, CONSTANTS[bool(rows) and value == "1"], (), gate.output)


def _unread(line: int, command: str, root: list[str], wiring: Wiring) -> InputError:
    read = f"read_blif {wiring.file}"
    if command in (".latch", ".mlatch"):
        return sequential(line, f"{command} holds state", ABC.format(f"{read}; comb"))
    if command in (".subckt", ".model", ".search"):
        cause = f"{command} brings in another model, and only a flat netlist is read"
        top = root[0] if root and re.fullmatch(r"\w[-\w.]*", root[0]) else "FIRST_MODEL"
        flattening = YOSYS.format(read).replace(" -auto-top", f" -top {top}")
        return refusal(line, f"{cause}. Flatten it: {flattening}")
    if command == ".gate":
        unmapping = ABC.format(f"read_library YOUR.genlib; {read}; unmap")
        return refusal(line, f".gate names a cell of a library. Make tables of them: {unmapping}")
    expected = "expected .model, .inputs, .outputs, .names and its rows, and last .end"
    return refusal(line, f"{expected}; found {command!r:.80}")


# AIGER, as text (aag) or binary (aig): AND gates over literals, of which odd ones negate. The wire
# of literal 6 is named n6, and its negation n7. Ports take their symbols, or i0, o0 and so on.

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


# Bristol Fashion: three lines of counts, then a gate a line. Wire 5 is named w5.

# Each word's gate, and the inputs that it takes for one output.
_BRISTOL_GATES = {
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
    if line.split()[-1].upper() in _BRISTOL_GATES:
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
                _add_bristol_gate(number, words, names, wiring)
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


def _add_bristol_gate(number: int, words: list[str], names: Wires, wiring: Wiring) -> None:
    word = words.pop().upper()
    if word.isdigit():
        raise refusal(number, "the gate has no name; the line or the file is truncated")
    if word not in _BRISTOL_GATES:
        known = ", ".join(_BRISTOL_GATES)
        raise refusal(number, f"unknown or truncated gate {reprlib.repr(word)}; there are {known}")
    kind, arity = _BRISTOL_GATES[word]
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


# Which format a file is in.

DEFAULT_MAX_WIRES = 262_144
LONGEST_LINE = 4_000_000


class Format(NamedTuple):
    """A format has a reader, or else a command that converts it, or neither."""

    name: str
    start: str  # A pattern for its first line.
    endings: str
    read: Callable[[Lines, Wiring], Netlist] | None = None
    command: str = ""


_GATES = r"(n?and|[nx]{0,2}or|not|buff?|dff|mux)\s*\(|lut\s+0x"
_FORMATS = (
    Format("ISCAS .bench", rf"(in|out)put\s*\(|[^\s=]+\s*=\s*({_GATES})", ".bench", read_bench),
    Format("BLIF", r"\.(model|inputs|outputs|names)\b", ".blif", read_blif),
    Format("AIGER", r"a[ai]g\s+[0-9]", ".aag .aig", read_aiger),
    Format("ABC's compact AIGER", r"aig2\s+[0-9]", "", command=ABC.format("read_aiger FILE")),
    Format("Bristol Fashion", r"[0-9]+\s+[0-9]+$", "", read_bristol),
    Format(
        "Verilog",
        r"module\s[^=]*$|`(timescale|define|include|default_nettype)|\(\*|/\* Generated by Yosys",
        ".v .sv",
        command=YOSYS.format("read_verilog -sv FILE"),
    ),
    Format("RTLIL", r"autoidx [0-9]", ".il .rtlil", command=YOSYS.format("read_rtlil FILE")),
    Format("PLA", r"\.(i|o|type)\s", ".pla", command=ABC.format("read_pla FILE")),
    Format("EQN", r"INORDER\s*=.*;", ".eqn", command=ABC.format("read_eqn FILE")),
    Format("DIMACS CNF", r"p\s+cnf\s+[0-9]", ".cnf"),
    Format("VHDL", r"(library|entity)\s[^=]*$", ".vhd .vhdl"),
    Format("EDIF", r"\(edif\b", ".edf .edif"),
    Format("BTOR", r"[0-9]+\s+sort\s+bitvec", ".btor .btor2"),
)
_READ = ", ".join(each.name for each in _FORMATS if each.read)


def read_netlist(path: str | os.PathLike[str], max_nodes: int = DEFAULT_MAX_WIRES) -> Netlist:
    """Read a netlist in `.bench`, BLIF, AIGER or Bristol Fashion.

        keras_lss.simulate(read_netlist("adder64.txt"), [2, 3]).outputs  # [5]

    Args:
        path: The file, gzipped or not. `-` is standard input.
        max_nodes: A netlist that needs more is refused.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected the path of a netlist, not {type(path).__name__}")
    path = Path(path)
    # A name goes into a command for the user to copy only if it needs no quoting or unpacking.
    wiring = Wiring(
        max_nodes, str(path) if re.fullmatch(r"[\w./][-\w./]*(?<!\.gz)", str(path)) else "FILE"
    )
    with located(files.source_name(path)), files.open_bytes(files.source_of(path)) as file:
        if file.peek(4).startswith(b"aig "):
            return read_aiger(_lines(_Undecoded(file), max_nodes), wiring, file)
        lines = _lines(files.as_text(file), max_nodes)
        number, first = next(lines, (1, ""))
        if not first:
            raise refusal(number, "the netlist is empty")
        if re.match(r"\s*aig\s+[0-9]", first):
            raise refusal(number, "binary AIGER that was saved as text cannot be read")
        if not (found := format_of(first, path)):
            raise refusal(number, f"{reprlib.repr(first.strip())} starts none of {_READ}")
        if found.read:
            return found.read(chain([(number, first)], lines), wiring)
        advice = (
            f"Convert it: {found.command.replace('FILE', wiring.file)}"
            if found.command
            else "Have the tool that made it write BLIF or Verilog"
        )
        raise refusal(number, f"this is {found.name}, which is not read. {advice}")


def is_netlist(path: str | os.PathLike[str]) -> bool:
    """Whether the file starts as a netlist, of a format that is read or refused by name.

    A pipe is never one, since looking would use up its start.
    """
    path = Path(path)
    if path == files.STANDARD_INPUT or not os.path.isfile(path):  # noqa: PTH113, it never raises.
        return False
    try:
        with files.open_text(path) as file:
            _, first = next(_lines(file, DEFAULT_MAX_WIRES), (1, ""))
    except InputError:
        first = ""
    return format_of(first, path) is not None


def format_of(first: str, path: Path) -> Format | None:
    """By the first line, and failing that by the file's name."""
    ending = Path(path.name.lower().removesuffix(".gz")).suffix
    by_start = (each for each in _FORMATS if re.match(each.start, first.strip(), re.IGNORECASE))
    by_name = (each for each in _FORMATS if ending in each.endings.split())
    return next(chain(by_start, by_name), None)


def _lines(file: files.Readable, max_nodes: int) -> Lines:
    """No more of them than a netlist of `max_nodes` has, so that no file takes longer than it."""
    size, longest, most = 0, max_characters(max_nodes), 10_000 + 4 * max_nodes
    lines = files.content_lines(file, LONGEST_LINE, ("#", "//"))
    for count, (number, line) in enumerate(lines):
        if (size := size + len(line)) > longest or count == most:
            limit = f"{most:,} lines and {longest:,} characters"
            raise refusal(number, f"the netlist is longer than the limit of {limit}")
        yield number, line


class _Undecoded(NamedTuple):
    """The lines of a file that has bytes between them, so that nothing may be read ahead."""

    file: io.BufferedReader

    def readline(self, size: int, /) -> str:
        return self.file.readline(size).decode(errors="replace")
