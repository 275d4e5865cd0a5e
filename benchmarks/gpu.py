"""Training and solving on the device that JAX finds, beside the same host's CPU.

    python benchmarks/gpu.py [--tiny]

It ends within eight minutes on any device. Parts run in a worker process, so one that crashes
or runs past its time fails alone. The exit status is 1 if any part failed.
"""

import argparse
import math
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, count, islice, repeat
from multiprocessing.connection import Connection
from timeit import timeit
from typing import Any, NamedTuple

import keras_lss
from keras_lss.core.spec import ModelSpec
from keras_lss.recipe import Recipe, load_recipe
from keras_lss.runtime import startup
from keras_lss.runtime.machine import cores

NOT_NEEDED = ("tensorflow", "keras_nlp", "tensorboard", "typer", "matplotlib")

# Nodes and circuits. The CPU solves the first too.
WORKLOADS = {
    "ds_ec": [(128, 256), (32, 4_096), (4_096, 2)],
    "provable": [(128, 256), (65_536, 1)],
}

TINY_MODELS: dict[str, dict[str, float]] = {
    "ds_ec": {"num_mlps": 1, "num_heads": 1, "key_dim": 8, "value_dim": 8},
    "provable": {"num_mlps": 1, "value_dim": 8},
    "paper/ds_ec": {"num_layers": 1, "num_heads": 1, "window": 4, "dropout": 0.0},
}


@dataclass(frozen=True)
class Bench:
    """What a worker measures, and on what: `place` is "device" or "cpu"."""

    place: str
    tiny: bool

    @property
    def seconds(self) -> float:
        """For one figure, after compiling."""
        return 0.05 if self.tiny else 4.0

    def say(self, line: str) -> None:
        print(f"{self.place:<8}{line}", flush=True)

    def recipe(self, name: str, precision: str = "float32") -> Recipe:
        recipe = load_recipe(name, {"run.precision": precision})
        if not self.tiny:
            return recipe
        settings = recipe.model_dump(exclude_none=True)
        settings["model"] |= {"hidden_dim": 8, "mlp_dim": 8, **TINY_MODELS[name]}
        settings["task"] |= {"nodes": 8, "leaves": 2, "max_depth": 2}
        settings["optimizer"] |= {"kind": "adamw", "warmup_steps": 0}  # Muon is slow to compile.
        settings["stages"] = {"tiny": {"steps": 64, "one_step": {"circuits": 2}}}
        return load_recipe(settings)

    def model(self, name: str) -> Any:
        if not self.tiny:
            return keras_lss.load(name)
        import keras

        from keras_lss.core.storage import build_model

        keras.utils.set_random_seed(0)
        return build_model(ModelSpec.of(self.recipe(name)))


def per_second(work: Callable[[int], object], seconds: float, most: int, total: float) -> float:
    """The rate of `work(count)`, in calls that double up to `most`, and add up to at most `total`.

    The figure is that of the largest calls.
    """
    size, end = 1, time.monotonic() + seconds
    times: dict[int, list[float]] = {}
    while not times or (size <= total and time.monotonic() < end):
        times.setdefault(size, []).append(elapsed := timeit(partial(work, size), number=1))
        total -= size
        if elapsed < seconds / 4:
            size = min(2 * size, most)
    largest = max(times)
    return largest * len(times[largest]) / sum(times[largest])


def stage_steps(recipe: Recipe) -> Iterator[tuple[str, range]]:
    start = 0
    for name, stage in recipe.stages.items():
        yield name, range(start, start := start + stage.steps)


def describe(bench: Bench) -> None:
    from keras_lss.runtime.environment import describe_environment

    environment = describe_environment()
    hardware, versions = environment["hardware"], environment["versions"]
    bench.say(
        f"{hardware['devices'][0]}; {hardware['cores']} cores of {hardware['processor']}; "
        f"JAX {versions['jax']}, Keras {versions['keras']}"
    )
    if bench.place == "device" and hardware["devices"][0].startswith("cpu"):
        bench.say(f"no figure here is a GPU's: {startup.unused_gpu() or 'no GPU was found'}")


def training(name: str, precision: str, bench: Bench) -> dict[str, Any]:
    """Steps a second over the whole recipe: each stage counts by its length."""
    from keras_lss.training.fitting import fit_steps, make_drawer, make_trainer
    from keras_lss.training.plan import refuse_what_cannot_fit

    recipe = bench.recipe(name, precision)
    refuse_what_cannot_fit(recipe)
    losses, whole, title = [], 0.0, f"train {name} in {precision}"
    with make_drawer(recipe) as drawer:
        trainer = make_trainer(recipe)

        def take(numbers: Iterator[int], size: int) -> None:
            first, *_ = islice(numbers, size)
            logs = fit_steps(trainer, recipe, range(first, first + size), drawer=drawer)
            losses.append(float(logs["loss"]))
            if not math.isfinite(losses[-1]):
                raise ArithmeticError(f"the loss is {losses[-1]} at step {first + size}")

        for stage, steps in stage_steps(recipe):
            work = partial(take, count(steps.start))
            start_up = timeit(partial(work, 2), number=1)
            rate = per_second(work, bench.seconds, recipe.run.checkpoint_every, len(steps) - 2)
            bench.say(f"{title}, {stage}: {rate:,.2f} steps/s, after {start_up:.1f} s to start")
            whole += len(steps) / rate
    bench.say(
        f"{title}: {recipe.steps / whole:,.2f} steps/s, so {whole / 60:,.1f} minutes for "
        f"{recipe.steps:,} steps; the loss of step 2 is {losses[0]:.4f}"
    )
    return {"rate": recipe.steps / whole}


def drawing(bench: Bench) -> None:
    from keras_lss.training.fitting import make_drawer

    def take(batches: Iterator[Any], size: int) -> None:
        for _ in islice(batches, size):
            pass

    recipe = bench.recipe("ds_ec")
    *_, (stage, steps) = stage_steps(recipe)
    spare = 2 if bench.tiny else min(max(len(cores()) - 2, 2), 12)
    for workers in sorted({0, min(4, spare), spare}):
        with make_drawer(recipe, workers=workers) as drawer:
            work = partial(take, chain.from_iterable(map(drawer.batches, repeat(steps))))
            work(4 * workers + 1)  # Every worker has started.
            rate = per_second(work, bench.seconds, most=256, total=math.inf)
        bench.say(f"draw ds_ec, {stage}, with {workers} workers: {rate:,.0f} batches/s")


def solving(name: str, bench: Bench) -> dict[str, Any]:
    """The rate and the answers of the first workload."""
    model, results = bench.model(name), []
    workloads = [(8, 4)] if bench.tiny else WORKLOADS[name]

    def solve(circuits: list[Any], _: int = 1) -> list[Any]:
        return list(model.solve_many(circuits))

    for nodes, number in workloads[: 1 if bench.place == "cpu" else None]:
        circuits = list(model.task.generate(nodes, number))
        solutions = solve(circuits)  # This compiles.
        rate = number * per_second(partial(solve, circuits), bench.seconds / 2, 1, math.inf)
        pairs = zip(circuits, solutions, strict=True)
        right = sum(solution.values == model.task.answers(circuit) for circuit, solution in pairs)
        bench.say(
            f"solve with {name}, {nodes:,} nodes: {rate:,.2f} circuits/s, "
            f"{right:,} of {number:,} right"
        )
        results.append({"rate": rate, "solutions": solutions})
    return results[0]


class Part(NamedTuple):
    name: str
    measure: Callable[[Bench], Any]
    seconds: int  # What earlier parts leave unused is added to this.


TRAINING = partial(training, "ds_ec", "float32")
PARTS = {  # 465 seconds in all.
    "device": [
        Part("start", describe, 35),
        Part("train ds_ec", TRAINING, 70),
        Part("draw", drawing, 20),
        Part("solve with ds_ec", partial(solving, "ds_ec"), 45),
        Part("solve with provable", partial(solving, "provable"), 30),
        Part("mixed_bfloat16", partial(training, "ds_ec", "mixed_bfloat16"), 60),
        Part("train paper/ds_ec", partial(training, "paper/ds_ec", "float32"), 90),
    ],
    "cpu": [
        Part("start", describe, 15),
        Part("solve with ds_ec", partial(solving, "ds_ec"), 25),
        Part("solve with provable", partial(solving, "provable"), 15),
        Part("train ds_ec", TRAINING, 60),
    ],
}


def serve(bench: Bench, parent: Connection) -> None:
    """A worker. It answers each part with its result and its failure, one of which is `None`."""
    if bench.tiny or bench.place == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    sys.modules.update(dict.fromkeys(NOT_NEEDED))  # type: ignore[arg-type]  # They cannot load.
    startup.own_the_process()  # As `keras-lss train` does.
    with suppress(EOFError, KeyboardInterrupt):
        while part := parent.recv():
            try:
                startup.start_backend()
                parent.send((part.measure(bench), None))
            except Exception as error:
                traceback.print_exc()
                parent.send((None, f"{type(error).__name__}: {error}".partition("\n")[0]))


class Worker:
    def __init__(self, bench: Bench) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(bench, theirs), daemon=True)
        self.process.start()
        theirs.close()

    def run(self, part: Part, deadline: float) -> tuple[Any, str | None]:
        try:
            self.pipe.send(part)
            if self.pipe.poll(max(deadline - time.monotonic(), 0)):
                return self.pipe.recv()
        except (EOFError, OSError):
            return None, "its process died"
        return None, "it ran out of time"

    def stop(self) -> None:
        self.process.kill()
        self.process.join()


def measure_all(tiny: bool) -> tuple[dict[tuple[str, str], Any], list[str]]:
    """The results by place and part, and the parts that failed."""
    results, failed, deadline = {}, [], time.monotonic()
    for place, parts in PARTS.items():
        bench, worker = Bench(place, tiny), None
        for part in parts:
            worker, deadline = worker or Worker(bench), deadline + part.seconds
            results[place, part.name], failure = worker.run(part, deadline)
            if failure:
                bench.say(f"{part.name} FAILED: {failure}")
                failed.append(f"{part.name} ({place})")
            if failure or part is parts[-1]:  # A failure may leave the device in any state.
                worker.stop()
                worker = None
    return results, failed


def compare(results: dict[tuple[str, str], Any]) -> list[str]:
    """Print the ratios and the agreement. Returns the models whose answers differ."""
    failed = []
    for part in PARTS["cpu"]:
        ours, theirs = results["device", part.name], results["cpu", part.name]
        if not (ours and theirs):
            continue
        line = f"{part.name}: {ours['rate'] / theirs['rate']:,.2f} times the CPU's speed"
        if "solutions" in ours:
            same = [a == b for a, b in zip(ours["solutions"], theirs["solutions"], strict=True)]
            line += f"; {sum(same)} of {len(same)} circuits agree in values and iterations"
            if not all(same):
                failed.append(f"{part.name} (agreement)")
        print(line)
    mixed, plain = results["device", "mixed_bfloat16"], results["device", "train ds_ec"]
    if mixed and plain:
        print(f"mixed_bfloat16: {mixed['rate'] / plain['rate']:.2f} times float32's speed")
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="Untrained tiny models, on the CPU.")
    tiny, began = parser.parse_args().tiny, time.monotonic()
    os.environ["KERAS_BACKEND"] = "jax"
    if tiny:
        print("tiny, untrained models: this checks the benchmark, and measures nothing", flush=True)
        os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
    with tempfile.TemporaryDirectory() as cache:  # An empty one, so that start-up times are true.
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", cache)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        results, failed = measure_all(tiny)
    failed += compare(results)
    print(f"finished in {time.monotonic() - began:.0f} s")
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
