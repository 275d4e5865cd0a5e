"""Read a netlist: ISCAS `.bench`, BLIF, AIGER or Bristol Fashion, as its first line tells."""

import io
import os
import re
import reprlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, chain, islice, pairwise
from pathlib import Path
from typing import IO, NamedTuple

from keras_lss.errors import InputError, located
from keras_lss.runtime import files
from keras_lss.runtime.files import Lines
from keras_lss.runtime.progress import warn
from keras_lss.tasks.circuits.circuit import CycleError, operands_first
from keras_lss.tasks.circuits.netlists import (
    CONSTANTS,
    JOINED_BY,
    Gate,
    Netlist,
    TruthTable,
    Wires,
    narrowed,
)
from keras_lss.tasks.circuits.parser import max_characters

DEFAULT_MAX_WIRES = 262_144
LONGEST_LINE = 4_000_000

# Commands that write BLIF, with {} for the one that reads. Yosys comes with its own copy of ABC.
_YOSYS = 'yosys -p "{}; synth -flatten -top MODULE; async2sync; dffunmap; write_blif out.blif"'
_ABC = 'yosys-abc -c "{}; write_blif out.blif"'
_SEQUENTIAL = (
    "so the circuit is sequential, and only combinational ones can be simulated. This makes an "
    f"input and an output of each flip-flop: {_ABC.format('read FILE; comb')}"
)


def refusal(line: int, cause: str) -> InputError:
    return InputError(f"line {line}: {cause}")


def naturals(line: int, words: Sequence[str], expected: str) -> list[int]:
    digits = "".join(words)
    if not (digits.isascii() and digits.isdigit() and max(map(len, words)) < 100):
        raise refusal(line, f"expected {expected}, found {reprlib.repr(' '.join(words))}")
    return list(map(int, words))


class Wiring:
    """Collects the wires as a reader meets them, and checks how they are connected."""

    def __init__(self, max_nodes: int) -> None:
        self.max_nodes = max_nodes
        self.nodes = 0  # With wide gates and tables split into gates of two inputs.
        self.gates: list[Gate] = []
        self.tables: dict[str, TruthTable] = {}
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
            self.allow(line, self.nodes, "the netlist needs at least {} nodes")

    def read(self, line: int, wires: Wires) -> None:
        for wire in wires:
            if wire not in self.driven_at:
                self.awaited_at.setdefault(wire, line)

    def add(self, line: int, kind: str, inputs: Wires, output: str) -> None:
        self.read(line, inputs)
        self.drive(line, output, len(inputs) - 1 if len(inputs) > 2 else 1)
        self.gates.append(Gate(kind, inputs, output))

    def add_table(self, line: int, gate: Gate, table: TruthTable) -> None:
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


def _without_remarks(lines: Lines) -> Lines:
    for number, line in lines:
        if "\ufffd" in (line := line.partition("#")[0].strip()):
            raise refusal(number, "is not UTF-8 or UTF-16 text; save it as UTF-8")
        yield number, line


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
_MUX = TruthTable(("11-", "0-1"))  # MUX(s, a, b) is a if s is 1, and else b.
_WIDEST_LUT = 24


def read_bench(lines: Lines, wiring: Wiring) -> Netlist:
    inputs, outputs = [], []
    for number, line in _without_remarks(lines):
        if gate := _GATE.fullmatch(line):
            _add_gate(number, gate, wiring)
        elif (port := _PORT.fullmatch(line)) and port[1].upper() == "INPUT":
            wiring.drive(number, port[2])
            inputs.append(port[2])
        elif port:
            wiring.read(number, (port[2],))
            outputs.append(port[2])
            wiring.allow(number, len(outputs), "there are {} outputs")
        else:
            expected = "expected INPUT(x), OUTPUT(x) or x = GATE(a, b)"
            raise refusal(number, f"{expected}, found {line!r:.80}")
    return wiring.finish([tuple(inputs)], [tuple(outputs)])


def _add_gate(number: int, found: re.Match[str], wiring: Wiring) -> None:
    output, word, mask, listed = found.groups("")
    inputs, word = tuple(map(str.strip, listed.split(","))) if listed else (), word.upper()
    kind = _SPELLINGS.get(word, word)
    if "DFF" in word or "LATCH" in word:
        raise refusal(number, f"{word:.20} holds state, {_SEQUENTIAL}")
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


def _lookup_table(number: int, mask: int, inputs: int, wiring: Wiring) -> TruthTable:
    """Bit k of the mask is the output for the inputs that spell k, the first being the lowest."""
    if inputs > _WIDEST_LUT or mask.bit_length() > 2**inputs:
        raise refusal(number, f"a LUT has n inputs, up to {_WIDEST_LUT}, and a mask of 2**n bits")
    wiring.allow(number, mask.bit_count() * inputs - 1, "the LUT needs {} nodes")
    ones = re.finditer("1", f"{mask:b}"[::-1])
    return TruthTable(tuple(f"{one.start():0{inputs}b}"[::-1] for one in ones))


# BLIF: one flat model, whose gates are .names tables.

Statement = tuple[int, list[str]]  # The words of a line and of those that continue it.

_ROW = re.compile(r"[-01]*")
# The model's name, timing, and Yosys's remarks on a cell. None changes what the logic computes.
_IGNORED = re.compile(
    r"\.(model|area|delay|wire|wire_load_slope|and_gate_delay|attr|param|cname|clock|"
    r"(default_)?(max_)?(input|output)_(arrival|required|drive|load))"
)
_FLATTEN = f"only a flat netlist is read. Flatten it: {_YOSYS.format('read_blif FILE')}"
_UNMAP = _ABC.format("read_library YOUR.genlib; read_blif FILE; unmap")
_NOT_READ = {
    ".latch": f"holds state, {_SEQUENTIAL}",
    ".model": f"starts a second model, and {_FLATTEN}",
    ".subckt": f"brings in another model, and {_FLATTEN}",
    ".gate": f"names a cell of a library. Make tables of them: {_UNMAP}",
}
_OUT_OF_PLACE = "is out of place; expected .model, .inputs, .outputs, .names, and last .end"


def read_blif(lines: Lines, wiring: Wiring) -> Netlist:
    inputs: list[str] = []
    outputs: list[str] = []
    tables: list[tuple[int, Gate, list[Statement]]] = []
    ended, command, statements = False, "", _statements(lines, wiring)
    for number, words in statements:
        if command == ".names" and not words[0].startswith("."):
            tables[-1][-1].append((number, words))
            continue
        command, wires = words[0].lower(), words[1:]
        if ended or (command == ".model" and (inputs or outputs)):
            raise refusal(number, f"{command!r:.80} {_NOT_READ.get(command, _OUT_OF_PLACE)}")
        if command == ".inputs":
            inputs += wires
            for wire in wires:
                wiring.drive(number, wire)
        elif command == ".outputs":
            outputs += wires
            wiring.allow(number, len(outputs), "there are {} outputs")
            wiring.read(number, tuple(wires))
        elif command == ".names" and wires:
            tables.append((number, Gate("TABLE", tuple(wires[:-1]), wires[-1]), []))
            wiring.allow(number, len(tables), "there are {} tables")
        elif command in (".conn", ".barbuf") and len(wires) == 2:
            wiring.add(number, "BUF", (wires[0],), wires[1])
        elif command == ".exdc":  # The rest says where any output would do.
            ended = any(words[0].lower() == ".end" for _, words in statements)
        elif command == ".end":
            ended = True
        elif not _IGNORED.fullmatch(command):
            raise refusal(number, f"{command!r:.80} {_NOT_READ.get(command, _OUT_OF_PLACE)}")
    for table in tables:
        _add_table(*table, wiring)
    netlist = wiring.finish([tuple(inputs)], [tuple(outputs)])
    if not ended:
        warn("the netlist has no .end; if the file was cut short, its last table may lack rows")
    return netlist


def _statements(lines: Lines, wiring: Wiring) -> Iterator[Statement]:
    """A backslash at the end of a line continues it."""
    start = 0
    words: list[str] = []
    for number, line in _without_remarks(lines):
        start = start if words else number
        words += line.removesuffix("\\").split()
        wiring.allow(start, len(words) - 2, "the line names over {} wires")
        if words and not line.endswith("\\"):
            yield start, words
            words = []
    if words:
        raise refusal(start, "the file is truncated: its last line ends with a backslash")


def _add_table(line: int, gate: Gate, rows: list[Statement], wiring: Wiring) -> None:
    """The rows list where the output is 1, or else where it is 0. With no row, it is always 0."""
    width, value = len(gate.inputs), rows[0][1][-1] if rows else "1"
    patterns = tuple("".join(words[:-1]) for _, words in rows)
    for (number, words), pattern in zip(rows, patterns, strict=True):
        if len(pattern) != width or not _ROW.fullmatch(pattern) or words[-1] not in ("0", "1"):
            expected = f"expected a row with 0, 1 or - for each of {width} inputs, and then 0 or 1"
            raise refusal(number, f"{expected}; found {' '.join(words)!r:.80}")
        if words[-1] != value:
            raise refusal(number, "a table lists the rows that give 1 or that give 0, not both")
    if gate.inputs:
        wiring.add_table(line, gate, TruthTable(patterns, int(value)))
    else:
        wiring.add(line, CONSTANTS[bool(rows) and value == "1"], (), gate.output)


# AIGER, as text (aag) or binary (aig): AND gates over literals, of which odd ones negate. The wire
# of literal 6 is named n6, and its negation n7. Ports take their symbols, or i0, o0 and so on.

Rows = list[tuple[int, list[int]]]  # The literals of inputs, outputs or gates, with their lines.

_SYMBOL = re.compile(r"([io])([0-9]{1,18})\s+(.+)")


def read_aiger(lines: Lines, wiring: Wiring, binary: IO[bytes] | None = None) -> Netlist:
    """For the binary form, `binary` is the file that `lines` reads, without reading ahead."""
    number, line = next(lines)
    counts = naturals(number, line.split()[1:], "the counts M I L O A")
    if len(counts) < 5 or any(counts[5:]):
        raise refusal(number, "expected the counts M I L O A; a model checker's are not read")
    variables, inputs, latches, outputs, ands = counts[:5]
    if latches:
        raise refusal(number, f"there are latches, {_SEQUENTIAL}")
    wiring.allow(number, inputs + ands + outputs, "the header promises {} wires")
    if binary and variables != inputs + ands:
        raise refusal(number, f"M is {variables:,}, but I + L + A is {inputs + ands:,}")

    def rows(count: int, width: int, what: str) -> Rows:
        nonlocal number
        found: Rows = []
        while len(found) < count:
            number, line = next(lines, (number, ""))
            literals = naturals(number, line.split(), f"the literals of one {what}") if line else []
            # With no line end, the last literal may have lost a digit, if a longer one fits.
            cut = not line.endswith("\n") and (not line or 0 < 5 * literals[-1] <= variables)
            if cut or len(literals) != width or max(literals) // 2 > variables:
                which = f"{what} {len(found) + 1:,} of {count:,} is truncated or wrong"
                expected = f"{width} of the literals 0 to {2 * variables + 1:,}, and a line end"
                raise refusal(number, f"{which}; expected {expected}")
            found.append((number, literals))
        return found

    ins = [(number, [2 * k + 2]) for k in range(inputs)] if binary else rows(inputs, 1, "input")
    outs = rows(outputs, 1, "output")
    if binary:
        gates = [(number + 1, gate) for gate in _binary_gates(binary, inputs, ands)]
    else:
        gates = rows(ands, 3, "gate")
    return _connect(ins, outs, gates, _port_names(lines, inputs, outputs), wiring)


def _binary_gates(file: IO[bytes], inputs: int, count: int) -> Iterator[list[int]]:
    """Each gate is two differences between its literals, in seven bits a byte."""
    for gate in range(count):
        literals = [2 * (inputs + gate + 1)]
        for _ in range(2):
            difference = 0
            for shift in range(0, 70, 7):
                if not (byte := file.read(1)):
                    raise InputError(f"is truncated: it has {gate:,} of its {count:,} gates")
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

_BRISTOL_GATES = "XOR", "AND", "INV", "NOT", "EQW", "EQ", "MAND"


def read_bristol(lines: Lines, wiring: Wiring) -> Netlist:
    header = list(islice(lines, 3))
    number, line = header[0]
    gates, wires = naturals(number, line.split(), "the counts of gates and wires")
    wiring.allow(number, wires, "the header promises {} wires")
    number, line = header[-1]
    if len(header) < 3:
        raise refusal(number, "the file is truncated: it ends within its header of three lines")
    if line.split()[-1].upper() in _BRISTOL_GATES:
        advice = "replace the line of widths 'A B C' with '2 A B' (or '1 A' if B is 0) and '1 C'"
        raise refusal(number, f"this is the old Bristol Format; {advice}")
    names = tuple(f"w{wire}" for wire in range(wires))
    inputs = _values(*header[1], names, "input")
    outputs = _values(*header[2], names, "output")
    for value in inputs:
        for wire in value:
            wiring.drive(header[1][0], wire)

    count, by_number = 0, {name[1:]: name for name in names}
    for count, (number, line) in enumerate(lines, 1):
        if count > gates:
            raise refusal(number, f"there are more gates than the header's {gates:,}")
        try:
            _add_bristol_gate(number, line, by_number, wiring)
        except KeyError as error:
            raise refusal(number, f"{error!s:.40} is none of the {wires:,} wires") from None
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


def _add_bristol_gate(number: int, line: str, wire: dict[str, str], wiring: Wiring) -> None:
    match line.upper().split():
        case ["2", "1", left, right, output, "XOR" | "AND" as kind]:
            wiring.add(number, kind, (wire[left], wire[right]), wire[output])
        case ["1", "1", operand, output, "INV" | "NOT" | "EQW" as word]:
            wiring.add(number, "BUF" if word == "EQW" else "NOT", (wire[operand],), wire[output])
        case ["1", "1", "0" | "1" as bit, output, "EQ"]:
            wiring.add(number, CONSTANTS[int(bit)], (), wire[output])
        case [_, ands, *rest, "MAND"] if (ands, len(rest) % 3) == (str(len(rest) // 3), 0):
            # The left operands, the right ones, and then as many outputs.
            for gate in range(count := len(rest) // 3):
                left, right, output = rest[gate::count]
                wiring.add(number, "AND", (wire[left], wire[right]), wire[output])
        case _:
            expected = "the counts of inputs and outputs, their wires, and a gate"
            known = ", ".join(_BRISTOL_GATES)
            raise refusal(number, f"expected {expected} ({known}), found {line.strip()!r:.80}")


# Which format a file is in.

Reader = Callable[[Lines, Wiring], Netlist]

_GATES = r"(n?and|[nx]{0,2}or|not|buff?|dff|mux)\s*\(|lut\s+0x"
_BY_START: dict[str, Reader] = {
    rf"(in|out)put\s*\(|[^\s=]+\s*=\s*({_GATES})": read_bench,
    r"\.(model|inputs|outputs|names)\b": read_blif,
    r"aag\s+[0-9]": read_aiger,
    r"[0-9]+\s+[0-9]+$": read_bristol,
}
_BY_ENDING: dict[str, Reader] = {".bench": read_bench, ".blif": read_blif}
_OTHER_FORMATS = (
    "starts none of ISCAS .bench, BLIF, AIGER and Bristol Fashion. To convert Verilog: "
    f"{_YOSYS.format('read_verilog -sv FILE')}. To convert PLA or EQN: {_ABC.format('read FILE')}"
)


def read_netlist(path: str | os.PathLike[str], max_nodes: int = DEFAULT_MAX_WIRES) -> Netlist:
    """Read a netlist in `.bench`, BLIF, AIGER or Bristol Fashion.

        keras_lss.simulate(read_netlist("adder64.txt"), [2, 3]).outputs  # [5]

    Args:
        path: The file, gzipped or not. `-` is standard input.
        max_nodes: A netlist that needs more is refused.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected the path of a netlist, not {type(path).__name__}")
    path, wiring = Path(path), Wiring(max_nodes)
    with located(files.source_name(path)), files.open_bytes(files.source_of(path)) as file:
        if file.peek(4).startswith(b"aig "):
            return read_aiger(_lines(_Undecoded(file), max_nodes), wiring, file)
        lines = _lines(files.as_text(file), max_nodes)
        number, first = next(lines, (1, ""))
        if not first:
            raise refusal(number, "the netlist is empty")
        if not (read := _reader_of(first, path)):
            raise refusal(number, f"{reprlib.repr(first.strip())} {_OTHER_FORMATS}")
        return read(chain([(number, first)], lines), wiring)


def is_netlist(path: Path) -> bool:
    """Whether the file starts as one. A pipe never does, since looking would use up its start."""
    if path == files.STANDARD_INPUT or not os.path.isfile(path):  # noqa: PTH113, it never raises.
        return False
    with suppress(InputError), files.open_text(path) as file:
        _, first = next(_lines(file, DEFAULT_MAX_WIRES), (1, ""))
        return bool(re.match("aig [0-9]", first) or _reader_of(first, path))
    return False


def _reader_of(first: str, path: Path) -> Reader | None:
    """By the first line, and failing that by the file's name."""
    by_name = _BY_ENDING.get(Path(path.name.lower().removesuffix(".gz")).suffix)
    fitting = (read for start, read in _BY_START.items() if re.match(start, first.strip(), re.I))
    return next(fitting, by_name)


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
