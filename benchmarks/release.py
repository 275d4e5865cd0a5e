"""ds_ec beside another checkout, such as the last release, under the backend that is set.

    python benchmarks/release.py OTHER_CHECKOUT [steps] [recipe]

`steps` times the same work in both, without compilation. `recipe` times the whole command
`train ds_ec`, once there and for three seeds here, and keeps the runs in runs/.
Times are CPU times.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from measuring import command, run_chosen

OURS = Path(__file__).resolve().parent.parent
ROUNDS = 12
SEEDS = (0, 1, 2)

# It does a piece of work for each line of its input, and prints the seconds.
WORKER = """
import sys, time, keras_lss
from keras_lss.recipe.loading import load_recipe
from keras_lss.training.fitting import fit_steps, make_trainer

model, recipe = keras_lss.load("ds_ec"), load_recipe(sys.argv[1])
trainer, circuits = make_trainer(recipe), list(keras_lss.circuits.generate(128, 32))
work = {
    "solving": lambda: list(model.solve_many(circuits)),
    "training": lambda: fit_steps(trainer, recipe, range(1_000, 1_020)),
}
for line in sys.stdin:
    began = time.process_time()
    work[line.strip()]()
    print(time.process_time() - began, flush=True)
"""
ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_ARENA_MAX": "1"}


def report(work: str, ours: float, theirs: float) -> None:
    print(f"{work}: {ours:.2f} s against {theirs:.2f} s, {ours / theirs:.2f}×")


def steps(other: Path) -> None:
    """Both train the other's recipe. They take turns, so that a busy moment falls on both."""

    def seconds(worker: subprocess.Popen, work: str) -> float:
        print(work, file=worker.stdin, flush=True)
        return float(worker.stdout.readline())

    words = [sys.executable, "-c", WORKER, other / "recipes" / "ds_ec.toml"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [
        subprocess.Popen(words, cwd=root, env=os.environ | ALLOCATOR, **pipes)
        for root in (OURS, other)
    ]
    for work in ("solving", "training"):
        rounds = [[seconds(worker, work) for worker in workers] for _ in range(1 + ROUNDS)]
        report(work, *map(statistics.median, zip(*rounds[1:], strict=True)))
    for worker in workers:
        worker.communicate()


def recipe(other: Path) -> None:
    """With start-up, compilation into an empty cache, and validation."""

    def seconds(root: Path, seed: int, out: Path) -> float:
        if out.exists():
            sys.exit(f"{out} exists, and would not be trained again; remove it")
        with tempfile.TemporaryDirectory() as cache:
            environment = {"PYTHONPATH": str(root), "JAX_COMPILATION_CACHE_DIR": cache}
            done = command("train", "ds_ec", "--seed", seed, "--out", out, environment=environment)
        print(done.output, end="")
        return done.cpu_seconds

    ours = [seconds(OURS, seed, Path(f"runs/ds_ec-seed{seed}")) for seed in SEEDS]
    theirs = seconds(other, SEEDS[0], Path("runs/other"))  # Every seed takes the same steps.
    for seed, taken in zip(SEEDS, ours, strict=True):
        report(f"seed {seed}", taken, theirs)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    other = Path(sys.argv[1]).resolve()
    run_chosen({"steps": partial(steps, other), "recipe": partial(recipe, other)}, sys.argv[2:])
