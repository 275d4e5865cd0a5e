"""Time `simulate`, and check every wire of every netlist in a folder against a plain loop.

python benchmarks/netlists.py FOLDER [OTHER_CHECKOUT]

Inputs are random. Files named aes_128, sha256 and mult64 also run as whole commands, beside the
other checkout if one is named. Times are processor time.
"""

import hashlib
import json
import random
import sys
import tempfile
import time
from functools import reduce
from operator import and_, or_, xor
from pathlib import Path

from measuring import command

from keras_lss import InputError, simulate
from keras_lss.circuits import Netlist, read_netlist
from keras_lss.tasks.circuits.netlist_files import is_netlist

FOLDS = {"AND": and_, "OR": or_, "XOR": xor, "NAND": and_, "NOR": or_, "XNOR": xor}
NEGATED = {"NAND", "NOR", "XNOR", "NOT", "ONE"}

MESSAGE = b"abc"
BLOCK = MESSAGE + b"\x80" + bytes(55 - len(MESSAGE)) + (8 * len(MESSAGE)).to_bytes(8)
VECTORS = {
    # FIPS-197, appendix C.1.
    "aes_128": (
        ["000102030405060708090a0b0c0d0e0f", "00112233445566778899aabbccddeeff"],
        "69c4e0d86a7b0430d8cdb78070b4c55a",
    ),
    "sha256": (
        [BLOCK.hex(), "6a09e667bb67ae853c6ef372a54ff53a510e527f9b05688c1f83d9ab5be0cd19"],
        hashlib.sha256(MESSAGE).hexdigest(),
    ),
    "mult64": (["6", "7"], f"{42:016x}"),
}


def exact_wires(netlist: Netlist, inputs: list[int]) -> dict[str, int]:
    """From the gates as the file has them, before any is split."""
    wires = netlist.input_bits(inputs)
    for kind, operands, output in netlist.gates:
        bits = [wires[wire] for wire in operands]
        if table := netlist.tables.get(output):
            rows = (zip(row, map(str, bits), strict=True) for row in table.rows)
            listed = any(all(wanted in ("-", bit) for wanted, bit in row) for row in rows)
            wires[output] = table.value if listed else 1 - table.value
        else:
            wires[output] = reduce(FOLDS.get(kind, or_), bits or [0]) ^ (kind in NEGATED)
    return wires


def known_vector(path: Path, inputs: list[str], expected: str, other: str | None) -> bool:
    arguments = ("simulate", path, *(f"--input=0x{value}" for value in inputs), "--json")
    ours = command(*arguments)
    right = json.loads(ours.output)["outputs"] == [f"0x{expected}"]
    print(
        f"{path.name}: {ours.cpu_seconds:.2f} s and {ours.megabytes:.0f} MB", "WRONG" * (not right)
    )
    if other:
        theirs = command(*arguments, environment={"PYTHONPATH": other})
        ratio, same = ours.cpu_seconds / theirs.cpu_seconds, theirs.output == ours.output
        print(f"  {ratio:.3f}× the other's {theirs.cpu_seconds:.1f} s", "DIFFERENT" * (not same))
        right &= same
    return right


def many_products(path: Path) -> bool:
    rng = random.Random(0)
    pairs = [(rng.getrandbits(64), rng.getrandbits(64)) for _ in range(256)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "vectors").write_text("".join(f"{a} {b}\n" for a, b in pairs))
        many = command("simulate", path, "--vectors", Path(folder, "vectors"))
    one = command("simulate", path, *(f"--input={value}" for value in pairs[0]))
    right = many.output.split() == [f"{a * b % 2**64:#018x}" for a, b in pairs]
    print(
        f"{path.name}: 256 vectors in {many.cpu_seconds:.2f} s and {many.megabytes:.0f} MB, "
        f"{many.cpu_seconds / one.cpu_seconds:.2f}× one's {one.cpu_seconds:.2f} s",
        "WRONG" * (not right),
    )
    return right


def every_wire(path: Path, name: Path) -> bool:
    try:
        netlist = read_netlist(path)
    except InputError as error:
        print(f"{name}: refused: {str(error).removeprefix(f'{path}: ')}")
        return True
    rng = random.Random(0)
    inputs = [rng.getrandbits(width) for width in netlist.input_widths]
    began = time.process_time()
    exact, between = exact_wires(netlist, inputs), time.process_time()
    result = simulate(netlist, inputs)
    theirs, ours = between - began, time.process_time() - between
    wrong = sum(result.wires[wire] != bit for wire, bit in exact.items())
    print(
        f"{name}: {wrong} wrong of {len(exact):,} wires, {result.iterations:,} iterations, "
        f"{ours:.3f} s; the plain loop takes {theirs:.3f} s"
    )
    return result.converged and not wrong


def main(folder: str, other: str | None = None) -> bool:
    sys.stdout.reconfigure(line_buffering=True)
    paths = [p for p in sorted(Path(folder).rglob("*")) if p.is_file() and is_netlist(p)]
    stems = {path.name.partition(".")[0]: path for path in paths}
    right = [known_vector(stems[stem], *VECTORS[stem], other) for stem in VECTORS if stem in stems]
    right += [many_products(stems["mult64"])] if "mult64" in stems else []
    right += [every_wire(path, path.relative_to(folder)) for path in paths]
    return bool(right) and all(right)


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else __doc__)
