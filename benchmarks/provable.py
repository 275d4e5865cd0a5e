"""The provable model beside ds_ec, under the backend that is set.

python benchmarks/provable.py [training] [seeds] [largest] [rate] [large] [chains]

Runs are kept in runs/, so `seeds` takes seed 0 from `training`, and can be resumed.
"""

import json
import sys
import tempfile
from pathlib import Path

from measuring import command, run_chosen, start_as_a_command, timed

import keras_lss
from keras_lss.circuits import generate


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
    done = command("eval", "--model=provable_long", "--sizes=262144", "--count=1", "--json")
    solved = json.loads(done.output)["solved"]
    print(
        f"262,144 nodes: solved {solved} of 1, in {done.seconds:.0f} s and {done.megabytes:.0f} MB"
    )


def solving_seconds(name: str, circuits: list, warm: int | None = None) -> float:
    """Without compilation, which a first run of at most `warm` iterations pays for."""
    start_as_a_command()
    model = keras_lss.load(name)
    list(model.solve_many(circuits, warm))
    solutions, seconds = timed(lambda: list(model.solve_many(circuits)))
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


if __name__ == "__main__":
    measures = (training, seeds, largest, rate, large, chains)
    run_chosen({measure.__name__: measure for measure in measures}, sys.argv[1:])
