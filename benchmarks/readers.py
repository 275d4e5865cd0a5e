"""How long the readers take on a large file, and on files past their limits. No backend starts.

python benchmarks/readers.py [WORD]     # only the cases whose names hold WORD
"""

import gzip
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from keras_lss import InputError
from keras_lss.runtime.machine import MAX_NODES
from keras_lss.tasks.circuits.circuit import Signature
from keras_lss.tasks.circuits.netlist_files import read_netlist
from keras_lss.tasks.circuits.reader import read_circuits
from keras_lss.tasks.circuits.tables import read_table
from keras_lss.tasks.graphs.algorithms import IndependentSet
from keras_lss.tasks.grids.files import read_scenarios
from keras_lss.tasks.grids.routes import ShortestPath
from keras_lss.tasks.grids.sudoku import Sudoku

READERS: dict[str, Callable[[Path], object]] = {
    "graph": lambda path: list(IndependentSet().examples_in(path)),
    "circuit": lambda path: list(read_circuits(path, Signature(), MAX_NODES)),
    "table": lambda path: read_table(path, 1_000),
    "netlist": read_netlist,
    "map": lambda path: list(ShortestPath().read(path)),
    "scenarios": lambda path: read_scenarios(path, np.ones((2, 2))),
    "sudoku": lambda path: list(Sudoku().read(path)),
}
# A reader, how its file starts, what is then repeated, and for how many megabytes.
PAST_A_LIMIT = [
    *((reader, "", "\n", 200) for reader in READERS),
    *((reader, "", "# a comment\n", 200) for reader in READERS),
    *((reader, "", "1", 900) for reader in READERS),
    ("graph", '{"nodes": [', '{"id":0},', 180),
    ("graph", '{"nodes": [', "{},", 60),
    ("graph", "<graphml>", "<node/>", 150),
    ("graph", "", "1 2\n", 150),
    ("circuit", '{"circuit": "a = 1"}\n', "\n", 200),
    ("circuit", "a = 1\n", "\n", 200),
    ("circuit", "", "a = 1\n", 290),
    ("circuit", "# a comment\na = 1 # another\n", "a = 1\n", 290),
    ("circuit", "", "a = 1\n", 900),
    ("circuit", "a = a", " + a", 290),
    ("circuit", "[", "{},", 290),
    ("circuit", "[\n", "0,\n", 290),
    ("netlist", "INPUT(a)\n", "OUTPUT(a)\n", 200),
    ("netlist", ".model m\n", ".area 1\n", 200),
    ("map", "", "#\n", 200),
    ("map", "", "#." * 4_000 + "\n", 130),
    ("map", "", "# " * 4_000 + "\n", 200),
    ("map", "", "#,.," * 2_000 + "\n", 130),
    ("map", "question,answer\n", ",\n", 200),
    ("scenarios", "version 1\n", "0 a 2 2 0 0 1 1 2\n", 200),
    ("sudoku", "", "000000000\n", 200),
    ("sudoku", "", "---\n", 200),
    ("sudoku", "puzzle,solution\n", ",\n", 200),
]


def measured(reader: str, path: Path) -> str:
    start, outcome = time.process_time(), "read"
    try:
        READERS[reader](path)
    except InputError as error:
        outcome = str(error).removeprefix(f"{path}: ")
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1_000
    return f"{time.process_time() - start:4.1f} CPU s {megabytes:5.0f} MB  {outcome:.70}"


def report(name: str, reader: str, path: Path) -> None:
    with ProcessPoolExecutor(1, get_context("fork")) as process:
        print(f"{name:<52.52}", process.submit(measured, reader, path).result(), flush=True)


def main(word: str = "") -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input")
        if word in (name := "graph: a million edges"):
            np.savetxt(path, np.random.default_rng(0).integers(300_000, size=(10**6, 2)), "%d")
            report(name, "graph", path)
        for reader, start, repeated, megabytes in PAST_A_LIMIT:
            if word in (name := f"{reader}: {start!r:.16} and {megabytes} MB of {repeated!r}"):
                megabyte = gzip.compress((repeated * (10**6 // len(repeated))).encode())
                path.write_bytes(gzip.compress(start.encode()) + megabyte * megabytes)
                report(name, reader, path)


if __name__ == "__main__":
    main(*sys.argv[1:])
