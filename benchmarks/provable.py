"""The provable model beside ds_ec, under the backend that is set.

python benchmarks/provable.py [training] [seeds] [largest] [rate] [large] [chains] [maze]
    [CHECKOUT]

Runs are kept in runs/, so `seeds` takes seed 0 from `training`, and can be resumed.
`largest` runs beside another checkout, if one is named. Solving is timed as processor time.
"""

import json
import sys
import tempfile
import time
from contextlib import suppress
from itertools import permutations
from pathlib import Path

import numpy as np
from measuring import command, run_chosen, start_as_a_command
from scipy import ndimage

import keras_lss
from keras_lss.circuits import generate
from keras_lss.rollout import Rollout
from keras_lss.tasks.grids.files import GOAL, START

CHECKOUTS = [word for word in sys.argv[1:] if Path(word, "keras_lss").is_dir()]


def training() -> None:
    """Whole commands, with compilation and validation."""
    times = {}
    for name in ("provable", "ds_ec"):
        if Path("runs", f"{name}-seed0").exists():
            sys.exit(f"runs/{name}-seed0 exists, and would not be trained again; remove it")
        with tempfile.TemporaryDirectory() as cache:
            times[name] = command("train", name, environment={"JAX_COMPILATION_CACHE_DIR": cache})
        print(f"train {name}: {times[name].seconds:.0f} s, {times[name].cpu_seconds:.0f} s of CPU")
    ours, theirs = times.values()
    wall, cpu = ours.seconds / theirs.seconds, ours.cpu_seconds / theirs.cpu_seconds
    print(f"{wall:.2f}× the time, {cpu:.2f}× the CPU")


def seeds() -> None:
    for seed in range(5):
        backend = {"KERAS_BACKEND": "tensorflow"} if seed == 3 else {}
        command("train", "provable", "--seed", seed, environment=backend)
        proving = ("prove", "--model", f"runs/provable-seed{seed}", "--json")
        print(f"seed {seed}: {command(*proving, environment=backend).output}", end="")


def largest() -> None:
    """Whole commands, which draw the circuit and check the answers too."""
    runs = [("here", 1_048_576, {}), ("here", 262_144, {})]
    for where, nodes, environment in runs + [(c, 262_144, {"PYTHONPATH": c}) for c in CHECKOUTS]:
        flags = ("--model=provable_long", f"--sizes={nodes}", "--count=1", "--json")
        done = command("eval", *flags, environment=environment)
        score = json.loads(done.output)
        print(
            f"{where}, {nodes:,} nodes: solved {score['solved']} of 1 in {score['max_iterations']} "
            f"iterations, {done.cpu_seconds:.1f} s and {done.megabytes:.0f} MB"
        )


def solving_seconds(name: str, circuits: list, warm: int | None = None) -> float:
    """Without compilation, which a first run of at most `warm` iterations pays for."""
    start_as_a_command()
    model = keras_lss.load(name)
    list(model.solve_many(circuits, warm))
    began = time.process_time()
    solutions, seconds = list(model.solve_many(circuits)), time.process_time() - began
    if [s.values for s in solutions] != [model.task.answers(circuit) for circuit in circuits]:
        print(f"{name} got a circuit wrong")
    return seconds


def rate() -> None:
    circuits = list(generate(128, 256))
    ours, theirs = (len(circuits) / solving_seconds(n, circuits) for n in ("provable", "ds_ec"))
    print(f"N = 128: {ours:.0f} circuits/s against {theirs:.1f}, {ours / theirs:.1f}×")


def large() -> None:
    circuits = list(generate(16_384))
    ours, theirs = solving_seconds("provable", circuits), solving_seconds("ds_ec", circuits, 1)
    print(f"16,384 nodes: {ours:.2f} s against {theirs:.0f} s, {theirs / ours:.0f}×")


def chains() -> None:
    short, long = (
        solving_seconds("provable", list(generate(nodes, shape="chain")), 8)
        for nodes in (2_000, 20_000)
    )
    print(f"a chain of 20,000: {long:.2f} s, against {short:.2f} s for 2,000, {long / short:.1f}×")


def maze() -> None:
    """Two things that a proof of `maze` would need: no counterexample, and an invariant."""
    start_as_a_command()
    model, rng, mazes = keras_lss.load("maze"), np.random.default_rng(0), []
    for ground in np.arange(2**12)[:, None] >> np.arange(12) & 1:
        if ndimage.label(ground.reshape(3, 4))[1] != 1:
            continue
        for ends in permutations(np.flatnonzero(ground), 2):
            x = ground.astype(np.int32)
            x[list(ends)] = START, GOAL
            with suppress(keras_lss.InputError):  # It has a loop.
                model.task.check(x := x.reshape(3, 4))
                mazes.append(x)
    answers = model.task.answers(np.stack(mazes))
    endings = model.solve_together([model.read(each)[1] for each in mazes], None)
    wrong = (np.stack([ending.values for ending in endings]) != answers).any(axis=(1, 2))
    print(f"3 × 4 cells: {wrong.sum():,} of all {len(mazes):,} perfect mazes end wrong")

    x, answers = model.task.draw(rng, 11, 256)
    rollout = Rollout(model, {"x": x})
    rollout.overwrite(np.where(rng.random(x.shape) < 0.5, answers, model.empty))
    rollout.step()
    wrong = (rollout.values != answers) & (rollout.values != model.empty)
    print(f"from half the right answer, {wrong.any(axis=(1, 2)).sum()} of 256 mazes go wrong")


if __name__ == "__main__":
    measures = (training, seeds, largest, rate, large, chains, maze)
    chosen = [word for word in sys.argv[1:] if word not in CHECKOUTS]
    run_chosen({measure.__name__: measure for measure in measures}, chosen)
