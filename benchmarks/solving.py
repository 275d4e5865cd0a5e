"""The speed and memory of solving, under the backend that is set.

python benchmarks/solving.py [authors] [mixed] [large] [memory] [help]
"""

import json
import random
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from measuring import command, run_chosen, start_as_a_command, timed

import keras_lss
from keras_lss.circuits import generate
from keras_lss.recipe.loading import load_recipe
from keras_lss.spec import ModelSpec


def seconds(work: Callable[[], object]) -> float:
    return timed(work)[1]


def authors() -> None:
    """Their architecture, untrained, runs for as many iterations as ours took."""
    start_as_a_command()
    from keras_lss.rollout import Rollout
    from keras_lss.storage import build_model
    from keras_lss.tasks.circuits.tokens import PAD, Vocabulary, equation_tokens

    model, circuits = keras_lss.load(), list(generate(128, 256))
    iterations = sum(s.iterations for s in model.solve_many(circuits)) / len(circuits)
    ours = len(circuits) / seconds(lambda: list(model.solve_many(circuits)))

    rollout = Rollout.of(build_model(ModelSpec.of(load_recipe("paper/ds_ec"))), circuits[:1])
    rollout.step()
    theirs = 1 / (iterations * min(seconds(rollout.step) for _ in range(5)))
    used = (equation_tokens(rollout.inputs, Vocabulary(23))[0] != PAD).mean()
    print(
        f"N = 128, {iterations:.1f} iterations: {ours:.1f} circuits/s against {theirs:.3f}, "
        f"{ours / theirs:.0f}×; at least {ours / theirs * used**2:.0f}× without their padding"
    )


def mixed() -> None:
    start_as_a_command()
    from keras_lss.tasks.base import padded_size

    model, rng = keras_lss.load(), random.Random(0)
    sizes = [rng.randint(8, 256) for _ in range(300)]
    shuffled = [next(generate(n, depth=rng.randint(1, min(n - 1, 30)), seed=n)) for n in sizes]
    orders = {"mixed": shuffled, "sorted": sorted(shuffled, key=len)}
    first = seconds(lambda: list(model.solve_many(shuffled)))
    best = {
        name: min(seconds(lambda c=circuits: list(model.solve_many(c))) for _ in range(2))
        for name, circuits in orders.items()
    }
    print(
        f"300 circuits of 8 to 256 nodes: mixed {best['mixed']:.2f} s, sorted "
        f"{best['sorted']:.2f} s, {best['mixed'] / best['sorted']:.2f}×; "
        f"{len({padded_size(n) for n in sizes})} shapes, and {first:.1f} s with their compilation"
    )


def large() -> None:
    for nodes in (256, 4_096, 16_384):
        output, elapsed, _, megabytes = command("eval", "--sizes", nodes, "--count", 1, "--json")
        score = json.loads(output)
        print(
            f"one circuit of {nodes:,} nodes: solved {score['solved']} in "
            f"{score['max_iterations']} iterations, {elapsed:.1f} s, {megabytes:.0f} MB"
        )


def memory() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for count in (4_096, 40_960):  # The first fills the solver's read-ahead.
            file = Path(folder, "circuits.jsonl")
            file.write_text(command("generate", "--nodes", 32, "--depth", 1, "--count", count)[0])
            _, elapsed, _, megabytes = command("eval", "--data", file)
            print(f"eval --data on {count:,} circuits: {elapsed:.0f} s, {megabytes:.0f} MB")


def start_up() -> None:
    print(f"--help: {sorted(command('--help')[1] for _ in range(11))[5]:.2f} s, median of 11")


# Those that start a backend come last: a child's peak memory starts from its parent's.
MEASURES = {"help": start_up, "large": large, "memory": memory, "authors": authors, "mixed": mixed}

if __name__ == "__main__":
    run_chosen(MEASURES, sys.argv[1:])
