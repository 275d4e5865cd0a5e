"""Mazes: one of 512 × 512 as a whole command, and how the time grows with the cells.

python benchmarks/grids.py [command] [growth]
"""

import json
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

from measuring import command, run_chosen, start_as_a_command, timed

import keras_lss

SIDES = (161, 511)  # The second has 10.07 times the cells.
MAZES = 5


def whole_command() -> None:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "maze.txt"
        for seed in range(3):
            file.write_text(
                command("generate", "--model=maze", "--size=512", "--seed", seed).output
            )
            run = command("solve", file, "--model=maze", "--json")
            result = json.loads(run.output)
            print(
                f"512 × 512, seed {seed}: solved {result['converged']}, {result['iterations']:,} "
                f"iterations, {run.seconds:.1f} s, {run.megabytes:.0f} MB (targets: 30 s, 1 GB)"
            )


def growth() -> None:
    start_as_a_command()
    model, means = keras_lss.load("maze"), []
    model.solve(next(model.task.generate(SIDES[0], seed=1)).x)
    for side in SIDES:
        runs = [timed(partial(model.solve, maze.x)) for maze in model.task.generate(side, MAZES)]
        means.append(statistics.mean(seconds for _, seconds in runs))
        solved = sum(solution.converged for solution, _ in runs)
        print(f"{side} × {side}: {solved} of {MAZES} solved, in {means[-1]:.2f} s each")
    print(f"ten times the cells: {means[1] / means[0]:.1f}× the time (target: 15×)")


if __name__ == "__main__":
    run_chosen({"command": whole_command, "growth": growth}, sys.argv[1:])
