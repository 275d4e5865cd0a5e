"""Training and solving beside another checkout, such as the last release, under the set backend.

python benchmarks/release.py OTHER_CHECKOUT

The two take turns, so that a busy moment falls on both. Times are medians, without compilation.
"""

import os
import statistics
import subprocess
import sys
from pathlib import Path

ROUNDS = 30

# It does a piece of work for each line of its input, and prints the seconds.
WORKER = """
import sys, time, keras_lss
from keras_lss.recipe.loading import load_recipe
from keras_lss.training.fitting import fit_steps, make_trainer

model, recipe = keras_lss.load("ds_ec"), load_recipe("ds_ec")
trainer, circuits = make_trainer(recipe), list(keras_lss.circuits.generate(128, 48))
work = {
    "solving": lambda: list(model.solve_many(circuits)),
    "training": lambda: fit_steps(trainer, recipe, range(1_000, 1_025)),
}
for line in sys.stdin:
    began = time.perf_counter()
    work[line.strip()]()
    print(time.perf_counter() - began, flush=True)
"""
ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_ARENA_MAX": "1"}


def seconds(worker: subprocess.Popen, work: str) -> float:
    print(work, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def main(other: Path) -> None:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [
        subprocess.Popen(
            [sys.executable, "-c", WORKER], cwd=root, env=os.environ | ALLOCATOR, **pipes
        )
        for root in (Path(__file__).parent.parent, other)
    ]
    for work in ("solving", "training"):
        rounds = [[seconds(worker, work) for worker in workers] for _ in range(1 + ROUNDS)]
        ours, theirs = map(statistics.median, zip(*rounds[1:], strict=True))
        print(f"{work}: {ours:.2f} s against {theirs:.2f} s, {ours / theirs:.2f}×", flush=True)
    for worker in workers:
        worker.communicate()


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
