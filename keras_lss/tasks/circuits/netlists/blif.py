"""Combinational BLIF: one flat model, whose gates are `.names` tables."""

import re
from collections.abc import Iterator

from keras_lss.errors import InputError
from keras_lss.runtime.files import Lines
from keras_lss.runtime.progress import warn
from keras_lss.tasks.circuits.netlists.lowering import CONSTANTS, Gate, Table
from keras_lss.tasks.circuits.netlists.netlist import Netlist
from keras_lss.tasks.circuits.netlists.wiring import ABC, YOSYS, Wiring, refusal, sequential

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
