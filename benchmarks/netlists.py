"""Simulate every netlist in a folder, and check every wire against an exact evaluator.

python benchmarks/netlists.py FOLDER

Inputs are random. A file named aes_128 or sha256 also gets a known vector, as a whole command.
"""

import hashlib
import json
import random
import sys
from functools import reduce
from operator import and_, or_, xor
from pathlib import Path

from measuring import command, start_as_a_command, timed

import keras_lss
from keras_lss.circuits import Netlist, read_netlist
from keras_lss.circuits.netlists import is_netlist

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
}


def exact_wires(netlist: Netlist, inputs: list[int]) -> dict[str, int]:
    """From the gates as the file has them, before any is split."""
    wires = netlist.input_bits(inputs)
    for kind, operands, output in netlist.gates:
        bits = [wires[wire] for wire in operands] or [0]
        wires[output] = reduce(FOLDS.get(kind, or_), bits) ^ (kind in NEGATED)
    return wires


def known_vector(path: Path, inputs: list[str], expected: str) -> bool:
    done = command("simulate", path, *(f"--input=0x{value}" for value in inputs), "--json")
    right = json.loads(done.output)["outputs"] == [f"0x{expected}"]
    verdict = "the known vector" if right else "WRONG"
    print(f"{path.name}: {verdict}, in {done.seconds:.0f} s and {done.megabytes:.0f} MB")
    return right


def every_wire(path: Path, name: Path, model: keras_lss.Solver) -> bool:
    try:
        netlist = read_netlist(path)
    except keras_lss.InputError as error:
        print(f"{name}: refused: {str(error).removeprefix(f'{path}: ')}")
        return True
    rng = random.Random(0)
    inputs = [rng.getrandbits(width) for width in netlist.input_widths]
    exact, theirs = timed(lambda: exact_wires(netlist, inputs))
    result, ours = timed(lambda: keras_lss.simulate(netlist, inputs, model))
    wrong = sum(result.wires[wire] != bit for wire, bit in exact.items())
    print(
        f"{name}: {wrong} wrong of {len(exact):,} wires, {result.iterations:,} iterations, "
        f"{ours:.2f} s; the exact evaluator takes {theirs:.3f} s"
    )
    return result.converged and not wrong


def main(folder: Path) -> bool:
    sys.stdout.reconfigure(line_buffering=True)
    paths = [path for path in sorted(folder.rglob("*")) if path.is_file() and is_netlist(path)]
    stems = {path: path.name.partition(".")[0] for path in paths}
    right = [known_vector(path, *VECTORS[stem]) for path, stem in stems.items() if stem in VECTORS]
    start_as_a_command()
    model = keras_lss.load("boolean")
    right += [every_wire(path, path.relative_to(folder), model) for path in paths]
    return bool(right) and all(right)


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
