"""Train a recipe to its end, from wherever its folder stands, by calls to the model's `fit`."""

import gc
import math
import sys
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import pairwise

import keras
import numpy as np

from keras_lss.errors import InputError, RunError
from keras_lss.recipe.building import make_loss, make_optimizer, make_unrolls
from keras_lss.recipe.loading import to_toml
from keras_lss.recipe.settings import Recipe
from keras_lss.runtime.backend import accelerator_bytes
from keras_lss.runtime.machine import cores, is_out_of_memory
from keras_lss.runtime.parallel import as_dataset, data_parallel, on_every_rank, whole_step_compiles
from keras_lss.runtime.startup import describe_environment
from keras_lss.solver import Solver
from keras_lss.spec import ModelSpec
from keras_lss.storage import build_model, save
from keras_lss.training.batches import Batches, BatchPrefetcher
from keras_lss.training.callbacks import Progress, Relay, ScalarLog, checked_callbacks
from keras_lss.training.checkpoint import (
    Position,
    restore_checkpoint,
    save_checkpoint,
    take_weights,
)
from keras_lss.training.plan import Plan
from keras_lss.training.validation import Validator, as_scalars

Callbacks = Sequence[keras.callbacks.Callback]
_MOST_WORKERS = 12
# A try is hopeless if, this far into its steps, it solves under this share of what it trains on.
_HOPELESS_AT, _HOPELESS = 0.6, 0.05


def first_model(spec: ModelSpec, seed: int) -> Solver:
    """With the weights that a run of this seed starts from."""
    keras.utils.set_random_seed(seed)
    return build_model(spec)


def compiled_model(batches: Batches) -> Solver:
    """The recipe's first model, ready for `fit`, with the pools of all its stages."""
    recipe = batches.recipe
    with _precision(recipe.run.precision):
        model = first_model(ModelSpec.of(recipe), recipe.seed)
    _compile(model, recipe, 0, make_optimizer(recipe.optimizer, recipe.steps))
    model.optimizer.build(model.trainable_variables)
    for stage in recipe.stages.values():
        if (unroll := make_unrolls(recipe, stage).get("unroll")) and unroll.pool:
            for x, y in batches.samples(stage):
                model.reserve_pool(x["unroll"], y["unroll"], unroll)
    return model


def _compile(
    model: Solver, recipe: Recipe, step: int, optimizer: keras.optimizers.Optimizer
) -> None:
    """For the stage of this step. Stages whose unrolls are alike share their compiled step."""
    unrolls = make_unrolls(recipe, recipe.stage_at(step)[1])
    if not (model.setup and model.setup.unroll == unrolls):
        model.compile(optimizer, make_loss(recipe.loss), unrolls, jit_compile=whole_step_compiles())
        if step:  # The last stage's graph is large, and holds cycles.
            gc.collect()


@contextmanager
def _precision(policy: str) -> Iterator[None]:
    """A layer keeps the policy under which it was made."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def prefetcher(plan: Plan) -> BatchPrefetcher:
    """By default, an accelerator gets a worker on each spare core, and a CPU none."""
    spare = 0 if accelerator_bytes() is None else min(max(len(cores()) - 2, 0), _MOST_WORKERS)
    workers = spare if plan.workers is None else plan.workers
    return BatchPrefetcher(plan.batches, plan.recipe.steps, workers)


def fit_steps(
    model: Solver, recipe: Recipe, steps: range, ahead: BatchPrefetcher, callbacks: Callbacks = ()
) -> dict[str, float]:
    """Take `steps`, which lie within one stage. Returns the means of their logs."""
    _compile(model, recipe, steps[0], model.optimizer)
    for callback in callbacks:
        if model.setup and isinstance(callback, Progress):
            model.setup.when_traced = callback.compiling
    batches = as_dataset(partial(ahead.batches, steps))
    history = model.fit(
        batches, steps_per_epoch=len(steps), shuffle=False, verbose=0, callbacks=[*callbacks]
    )
    logs = {name: float(values[-1]) for name, values in history.history.items()}
    if not math.isfinite(logs["loss"]):
        raise RunError(f"the loss is NaN or infinite by step {steps.stop}")
    return logs


def stretches(recipe: Recipe) -> list[range]:
    """The steps between checkpoints. A stage's end and a validation each bring one too."""
    ends, start = set(), 0
    for stage in recipe.stages.values():
        ends |= {*range(start, start + stage.steps, recipe.run.checkpoint_every)}
        start += stage.steps
    ordered = sorted({*ends, *range(0, start, recipe.validation.every or start), start})
    return [range(*pair) for pair in pairwise(ordered)]


def _remaining(recipe: Recipe, step: int) -> dict[int, range]:
    """The stretches from `step` on, by their number."""
    return {
        number: range(max(steps.start, step), steps.stop)
        for number, steps in enumerate(stretches(recipe))
        if steps.stop > step
    }


def announce(recipe: Recipe, finished: bool) -> bool:
    """Every process calls this first. Returns whether rank 0 found the run finished."""
    ours = np.array([zlib.crc32(to_toml(recipe).encode()), finished], np.uint32)
    checksums, flags = on_every_rank(ours).T
    for rank in np.flatnonzero(checksums != checksums[0]):
        raise InputError(f"ranks 0 and {rank} differ in recipe or seed; give each the same")
    return bool(flags[0])


def train(plan: Plan, callbacks: Callbacks = (), verbose: bool = True) -> None:
    """Train in a folder that the caller has claimed."""
    folder = plan.folder
    try:
        _Lead(plan, checked_callbacks(callbacks), verbose).run()
    except (OSError, RunError) as error:
        cause = f"cannot write: {error.strerror}" if isinstance(error, OSError) else error
        raise RunError(f"{folder.path}: {cause}; {folder.what_is_kept()}") from None
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        advice = "lower the stages' circuits, or the model's sizes"
        raise RunError(f"out of memory; {advice} ({folder.what_is_kept()})") from None


def follow(plan: Plan) -> None:
    """Take the same steps as rank 0, and touch no file."""
    with data_parallel(plan.cluster), prefetcher(plan) as ahead:
        model = compiled_model(plan.batches)
        for steps in _remaining(plan.recipe, restore_checkpoint(None, model).step).values():
            fit_steps(model, plan.recipe, steps, ahead)


class _Lead:
    """The process that writes."""

    def __init__(self, plan: Plan, callbacks: Callbacks, verbose: bool) -> None:
        self.folder, self.plan, self.recipe = plan.folder, plan, plan.recipe
        self.callbacks, self.verbose = callbacks, verbose
        self.validator, self.scored_at, self.gave_up = Validator(plan), -1, False

    def run(self) -> None:
        folder, plan, recipe = self.folder, self.plan, self.recipe
        with data_parallel(plan.cluster), prefetcher(plan) as ahead:
            model = compiled_model(plan.batches)
            start = folder.checkpoint if (resumed := folder.checkpoint.exists()) else None
            if warm := recipe.run.init and not resumed:
                take_weights(model, str(recipe.run.init))
            position = restore_checkpoint(start or plan.shared_start, model)
            environment = describe_environment()
            folder.record_start(position.step, environment | {"replicas": plan.cluster.replicas})
            if self.verbose:
                verb = "resuming" if position.step else "training"
                device = f"{environment['hardware']['devices'][0]} under {environment['backend']}"
                print(f"{verb} in {folder.path}, on {device}", file=sys.stderr)
            self.log = ScalarLog(folder.logs)
            if warm:
                self.log.write(0, self._validated(model, 0))
            position = self._fit(model, position, ahead)
        self._finish(model, position)

    def _fit(self, model: Solver, position: Position, ahead: BatchPrefetcher) -> Position:
        recipe, remaining = self.recipe, _remaining(self.recipe, position.step)
        progress = Progress(position.step, recipe.steps, self.verbose)
        sizes = {"epochs": len(stretches(recipe)), "steps": recipe.run.checkpoint_every}
        relay = Relay(self.callbacks, model, position.step, **sizes)
        listeners = [progress, relay] if self.callbacks else [progress]
        logs: dict[str, float] = {}
        with progress.bar:
            relay.users.on_train_begin()
            for epoch, steps in remaining.items():
                if self._is_hopeless(model, steps):
                    break
                progress.bar.set_description_str(recipe.stage_at(steps[0])[0], refresh=False)
                relay.users.on_epoch_begin(epoch)
                began, before = time.monotonic(), int(model.optimizer.iterations.numpy())
                logs = fit_steps(model, recipe, steps, ahead, listeners)
                step = steps.start + int(model.optimizer.iterations.numpy()) - before
                position = Position(step, position.seconds + time.monotonic() - began)
                logs["learning_rate"] = float(model.optimizer.learning_rate)
                self._checkpoint(model, position, logs)
                relay.users.on_epoch_end(epoch, logs)
                if model.stop_training:
                    break
            relay.users.on_train_end(logs)
        return position

    def _is_hopeless(self, model: Solver, steps: range) -> bool:
        """It looks once, before the stretch that holds a set step, and so also after a resume."""
        if self.plan.tries_left and steps.start and int(_HOPELESS_AT * self.recipe.steps) in steps:
            self.gave_up = self.validator.fit_so_far(model) < _HOPELESS
        return self.gave_up

    def _validated(self, model: Solver, step: int) -> dict[str, float]:
        self.scored_at = step
        return as_scalars(self.validator.scores(model, step))

    def _checkpoint(self, model: Solver, position: Position, logs: dict[str, float]) -> None:
        recipe, step = self.recipe, position.step
        if recipe.validation.every and step % recipe.validation.every == 0:
            logs |= self._validated(model, step)
        if recipe.run.keep_checkpoints:
            self.folder.kept(step).parent.mkdir(exist_ok=True)
            save(self.validator.plain_copy(model), self.folder.kept(step))
        self.log.write(step, logs)
        save_checkpoint(self.folder.checkpoint, model, position)
        if (shared := self.plan.shared_start) and step == recipe.stage_at(recipe.steps - 1)[2]:
            with suppress(OSError):  # Another run came first, or this file system has no links.
                shared.parent.mkdir(exist_ok=True)
                shared.hardlink_to(self.folder.checkpoint)

    def _finish(self, model: Solver, position: Position) -> None:
        save(solver := self.validator.plain_copy(model), self.folder.model)
        if self.scored_at != position.step:
            self.log.write(position.step, self._validated(solver, position.step))
        scores = self.validator.scores(solver, position.step)
        verdict = self.validator.verdict(scores)
        self.folder.finish(
            {
                "seed": self.recipe.seed,
                "backend": keras.backend.backend(),
                "steps": position.step,
                "parameters": solver.count_params(),
                "training_seconds": round(position.seconds, 1),
                "validation": [score.as_dict() for score in scores],
                "verdict": verdict.text,
                "passed": verdict.passed,
                "accuracy": verdict.accuracy,
                "gave_up": self.gave_up,
            }
        )
