"""Train a recipe to its end, from wherever its folder stands."""

import sys
import time
import zlib
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_lss.core.storage import save
from keras_lss.errors import InputError, RunError
from keras_lss.recipe.loading import to_toml
from keras_lss.recipe.settings import Recipe
from keras_lss.runtime.machine import is_out_of_memory
from keras_lss.runtime.parallel import data_parallel, on_every_rank
from keras_lss.runtime.startup import describe_environment
from keras_lss.training.callbacks import Progress, Relay, ScalarLog, checked_callbacks
from keras_lss.training.checkpoint import (
    Position,
    restore_checkpoint,
    save_checkpoint,
    take_weights,
)
from keras_lss.training.drawing import Drawer
from keras_lss.training.fitting import fit_steps, make_drawer, make_trainer, stretches
from keras_lss.training.plan import Plan
from keras_lss.training.run_folder import RunFolder
from keras_lss.training.trainer import Trainer
from keras_lss.training.validation import Validator, as_scalars


def announce(recipe: Recipe, finished: bool) -> bool:
    """Every process calls this first. Returns whether rank 0 found the run finished."""
    ours = np.array([zlib.crc32(to_toml(recipe).encode()), finished], np.uint32)
    checksums, flags = on_every_rank(ours).T
    for rank in np.flatnonzero(checksums != checksums[0]):
        raise InputError(
            f"ranks 0 and {rank} differ in recipe or seed; give every process the same"
        )
    return bool(flags[0])


def train(
    folder: RunFolder, plan: Plan, callbacks: Sequence[Any] = (), verbose: bool = True
) -> None:
    """Train in a folder that the caller has claimed."""
    try:
        _Lead(folder, plan, checked_callbacks(callbacks), verbose).run()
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
    recipe = plan.recipe
    with data_parallel(plan.cluster), make_drawer(plan.recipe, plan.given, plan.workers) as drawer:
        trainer = make_trainer(recipe, plan.given)
        for steps in _remaining(recipe, restore_checkpoint(None, trainer).step).values():
            fit_steps(trainer, recipe, steps, drawer=drawer)


class _Lead:
    """The process that writes."""

    def __init__(self, folder: RunFolder, plan: Plan, callbacks: list[Any], verbose: bool) -> None:
        self.folder, self.plan, self.recipe = folder, plan, plan.recipe
        self.callbacks, self.verbose = callbacks, verbose
        self.validator = Validator(plan.recipe, plan.given)

    def run(self) -> None:
        folder, plan, recipe = self.folder, self.plan, self.recipe
        with data_parallel(plan.cluster), make_drawer(recipe, plan.given, plan.workers) as drawer:
            trainer = make_trainer(recipe, plan.given)
            if recipe.run.init and not folder.checkpoint.exists():
                take_weights(trainer.solver, recipe.run.init)
            position = restore_checkpoint(folder.checkpoint, trainer)
            environment = describe_environment()
            folder.record_start(position.step, environment | {"replicas": plan.cluster.replicas})
            if self.verbose:
                verb = "resuming" if position.step else "training"
                device = f"{environment['hardware']['devices'][0]} under {environment['backend']}"
                print(f"{verb} in {folder.path}, on {device}", file=sys.stderr)
            self.log = ScalarLog(folder.logs)
            position = self._fit(trainer, position, drawer)
        self._finish(trainer, position)

    def _fit(self, trainer: Trainer, position: Position, drawer: Drawer) -> Position:
        recipe, remaining = self.recipe, _remaining(self.recipe, position.step)
        progress = Progress(position.step, recipe.steps, self.verbose)
        sizes = {"epochs": len(stretches(recipe)), "steps": recipe.run.checkpoint_every}
        relay = Relay(self.callbacks, trainer.solver, position.step, **sizes)
        listeners = [progress, relay] if self.callbacks else [progress]
        scalars: dict[str, float] = {}
        with progress.bar:
            relay.users.on_train_begin()
            for epoch, steps in remaining.items():
                progress.bar.set_description_str(recipe.stage_at(steps[0])[0], refresh=False)
                relay.users.on_epoch_begin(epoch)
                began = time.monotonic()
                fit_steps(trainer, recipe, steps, *listeners, drawer=drawer)
                position = Position(progress.step, position.seconds + time.monotonic() - began)
                rate = float(trainer.optimizer.learning_rate)
                scalars = self._checkpoint(
                    trainer, position, progress.means() | {"learning_rate": rate}
                )
                relay.users.on_epoch_end(epoch, scalars)
                if trainer.solver.stop_training:
                    break
            relay.users.on_train_end(scalars)
        return position

    def _checkpoint(
        self, trainer: Trainer, position: Position, scalars: dict[str, float]
    ) -> dict[str, float]:
        recipe, step = self.recipe, position.step
        if recipe.validation.every and step % recipe.validation.every == 0:
            scalars |= as_scalars(self.validator.scores(trainer.solver, step))
        if recipe.run.keep_checkpoints:
            self.folder.kept(step).parent.mkdir(exist_ok=True)
            save(self.validator.plain_copy(trainer.solver), self.folder.kept(step))
        self.log.write(step, scalars)
        save_checkpoint(self.folder.checkpoint, trainer, position)
        return scalars

    def _finish(self, trainer: Trainer, position: Position) -> None:
        solver = self.validator.plain_copy(trainer.solver)
        save(solver, self.folder.model)
        scores = self.validator.scores(solver, position.step)
        self.log.write(position.step, as_scalars(scores))
        self.folder.finish(
            {
                "seed": self.recipe.seed,
                "backend": keras.backend.backend(),
                "steps": position.step,
                "parameters": solver.count_params(),
                "training_seconds": round(position.seconds, 1),
                "validation": [score.as_dict() for score in scores],
            }
        )
        if self.verbose:
            self.validator.warn_if_undertrained(scores)


def _remaining(recipe: Recipe, step: int) -> dict[int, range]:
    """The stretches from `step` on, by their number."""
    return {
        number: range(max(steps.start, step), steps.stop)
        for number, steps in enumerate(stretches(recipe))
        if steps.stop > step
    }
