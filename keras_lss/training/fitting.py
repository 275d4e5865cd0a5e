"""From a recipe to a compiled trainer, and its steps through `fit`."""

import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial

import keras

from keras_lss.models.spec import ModelSpec
from keras_lss.models.storage import build_model
from keras_lss.recipe.settings import Recipe
from keras_lss.training.baseline_trainers import FinalOutputTrainer, NextTokenTrainer
from keras_lss.training.checkpoint import Position
from keras_lss.training.distribution import as_dataset, whole_step_compiles
from keras_lss.training.examples import stage_at, training_batch
from keras_lss.training.latent_trainer import LatentTrainer
from keras_lss.training.optimizer import make_optimizer
from keras_lss.training.reporting import Progress
from keras_lss.training.trainer import Trainer

_TRAINERS = {"latent": LatentTrainer, "fixed_depth": FinalOutputTrainer, "cot": NextTokenTrainer}


def make_trainer(recipe: Recipe) -> Trainer:
    keras.utils.set_random_seed(recipe.seed)
    with _precision(recipe.run.precision):
        solver = build_model(ModelSpec.of(recipe))
    trainer = _TRAINERS[recipe.model.kind](solver, recipe.loss)
    optimizer = make_optimizer(recipe.optimizer, recipe.steps)
    trainer.compile(optimizer=optimizer, jit_compile=whole_step_compiles())
    trainer.optimizer.build(trainer.trainable_variables)
    return trainer


@contextmanager
def _precision(policy: str) -> Iterator[None]:
    """A layer keeps the policy under which it was made."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def fit_steps(
    trainer: Trainer, recipe: Recipe, steps: range, *callbacks: keras.callbacks.Callback
) -> dict[str, float]:
    """Take `steps`, which lie within one stage. Returns the last one's scalars."""
    batches = as_dataset(partial(training_batch, recipe), steps)
    history = trainer.fit(
        batches, steps_per_epoch=len(steps), shuffle=False, verbose=0, callbacks=[*callbacks]
    )
    return {name: values[-1] for name, values in history.history.items()}


def fit_from(
    position: Position, trainer: Trainer, recipe: Recipe
) -> Generator[tuple[Position, dict[str, float]], None, None]:
    """Train to the recipe's end. Pauses at each checkpoint, with the means since the last."""
    step, began = position.step, time.monotonic() - position.seconds
    progress = Progress(step, recipe.steps)
    compiled_for = None
    with progress.bar:
        while step < recipe.steps:
            name, stage, start = stage_at(recipe, step)
            if compiled_for != stage.examples:
                # Shapes may have changed, and TensorFlow would relax them to unknown.
                trainer.make_train_function(force=True)
                compiled_for = stage.examples
            progress.bar.set_description_str(name, refresh=False)
            steps = range(step, min(step + recipe.run.checkpoint_every, start + stage.steps))
            fit_steps(trainer, recipe, steps, progress)

            step, rate = steps.stop, float(trainer.optimizer.learning_rate)
            yield (
                Position(step, time.monotonic() - began),
                progress.means() | {"learning_rate": rate},
            )
