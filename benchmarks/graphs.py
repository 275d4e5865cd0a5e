"""Graphs: a million edges as a whole command, how the time grows, and the shipped models' scores.

python benchmarks/graphs.py [command] [growth] [accuracy]

Times are CPU times. `growth` takes turns with SciPy, and gives medians of five. The target at a
million edges is 30 times SciPy's time.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from measuring import Result, command, run_chosen, start_as_a_command
from scipy import sparse, spatial
from scipy.sparse import csgraph

import keras_lss

EDGES = (100_000, 1_000_000)
FAMILIES = ("random", "watts_strogatz", "delaunay")
COUNTS = {16: 256, 80: 128, 160: 128, 800: 32, 1_600: 32}


def matrix_of(kind: str, edges: int) -> sparse.csr_array:
    """A random graph has five edges a node and few levels. A planar one has three, and many."""
    rng = np.random.default_rng(0)
    if kind == "random":
        tails, heads = rng.integers(nodes := edges // 5, size=(2, edges))
    else:
        corners = spatial.Delaunay(rng.random((nodes := edges // 3 + 20, 2))).simplices
        tails, heads = corners.ravel(), np.roll(corners, 1, axis=1).ravel()
    matrix = sparse.csr_array((np.ones(len(tails)), (tails, heads)), (nodes, nodes))
    return sparse.triu(matrix + matrix.T, 1, "csr")


def cpu_time(work: Callable[[], Result]) -> tuple[Result, float]:
    began = time.process_time()
    return work(), time.process_time() - began


def whole_command() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for kind in ("random", "planar"):
            edges = np.transpose(matrix_of(kind, EDGES[1]).nonzero())
            np.savetxt(file := Path(folder) / "graph.edges", edges, "%d")
            run = command("solve", file, "--model=bfs", "--source=0", "--json")
            result = json.loads(run.output)
            print(
                f"{kind}, {len(edges):,} edges: solved {result['converged']}, "
                f"{run.cpu_seconds:.1f} s, {run.megabytes:.0f} MB (targets: 60 s, 2 GB)"
            )


def growth() -> None:
    start_as_a_command()
    solve = partial(keras_lss.load("bfs").solve, source=0, undirected=True)
    solve(matrix_of("planar", 10_000))
    for kind in ("random", "planar"):
        times = []
        for matrix in (matrix_of(kind, edges) for edges in EDGES):
            search = partial(csgraph.breadth_first_order, matrix, 0, directed=False)
            runs = [(*cpu_time(partial(solve, matrix)), cpu_time(search)[1]) for _ in range(5)]
            solution, (seconds, exact) = runs[0][0], np.median([run[1:] for run in runs], axis=0)
            times.append(seconds)
            print(
                f"{kind}, {matrix.nnz:,} edges: solved {solution.converged}, {solution.iterations} "
                f"iterations, {seconds:.2f} s, {seconds / exact:.0f}× SciPy's {exact:.3f} s"
            )
        print(f"ten times the edges: {times[1] / times[0]:.1f}× the time (target: 15×)")


def accuracy(models: tuple[str, ...] = ("bfs", "mis")) -> None:
    start_as_a_command()
    for name in models:
        model = keras_lss.load(name)
        for family in FAMILIES:
            scores = [keras_lss.score(model, *each, shape=family)[0] for each in COUNTS.items()]
            print(name, family, *(f"{s.nodes}: {s.solved}/{s.circuits}" for s in scores), sep="  ")


if __name__ == "__main__":
    run_chosen({"command": whole_command, "growth": growth, "accuracy": accuracy}, sys.argv[1:])
