"""From a recipe to a compiled trainer, and its steps through `fit`."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pkgutil import resolve_name
from typing import Any

import keras

from keras_lss.core.spec import ModelSpec
from keras_lss.core.storage import build_model
from keras_lss.recipe.settings import Recipe, Stage
from keras_lss.runtime.backend import accelerator_bytes
from keras_lss.runtime.machine import cores
from keras_lss.runtime.parallel import as_dataset, whole_step_compiles
from keras_lss.training.drawing import Drawer
from keras_lss.training.optimizer import make_optimizer
from keras_lss.training.plan import training_batch
from keras_lss.training.trainer import Trainer

_MOST_WORKERS = 12


def first_model(spec: ModelSpec, seed: int) -> Any:
    """With the weights that a run of this seed starts from."""
    keras.utils.set_random_seed(seed)
    return build_model(spec)


def make_trainer(recipe: Recipe, given: Any = None) -> Trainer:
    spec = ModelSpec.of(recipe)
    with _precision(recipe.run.precision):
        solver = first_model(spec, recipe.seed)
    trainer = resolve_name(spec.architecture.trainer_class)(solver, recipe, given)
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


def make_drawer(recipe: Recipe, given: Any = None, workers: int | None = None) -> Drawer:
    """By default, an accelerator gets a worker on each spare core, and a CPU none."""
    if workers is None:
        spare = min(max(len(cores()) - 2, 0), _MOST_WORKERS)
        workers = 0 if accelerator_bytes() is None else spare
    return Drawer(partial(training_batch, recipe, given=given), recipe.steps, workers)


def fit_steps(
    trainer: Trainer,
    recipe: Recipe,
    steps: range,
    *callbacks: keras.callbacks.Callback,
    drawer: Drawer | None = None,
) -> dict[str, float]:
    """Take `steps`, which lie within one stage. Returns the last one's scalars."""
    if drawer is None:
        with Drawer(partial(training_batch, recipe), steps.stop) as drawer:
            return fit_steps(trainer, recipe, steps, *callbacks, drawer=drawer)

    if _compiled_in(stage := recipe.stage_at(steps[0])[1]) != _compiled_in(trainer.stage):
        trainer.stage = stage
        trainer.make_train_function(force=True)
        gc.collect()  # The last stage's graph is large, and holds cycles.
    history = trainer.fit(
        as_dataset(partial(drawer.batches, steps)),
        steps_per_epoch=len(steps),
        shuffle=False,
        verbose=0,
        callbacks=[*callbacks],
    )
    return {name: values[-1] for name, values in history.history.items()}


def _compiled_in(stage: Stage) -> dict[str, Any]:
    """The stage's settings, less those that reach a step in its batch."""
    in_the_batch = {"alpha", "rounding", "grow"}
    return {kind: table.model_dump(exclude=in_the_batch) for kind, table in stage.examples.items()}


def stretches(recipe: Recipe) -> list[range]:
    """The steps between checkpoints. A stage's end and a validation each bring one too."""
    ends, start = set(), 0
    for stage in recipe.stages.values():
        ends |= {*range(start, start + stage.steps, recipe.run.checkpoint_every)}
        start += stage.steps
    ordered = sorted({*ends, *range(0, start, recipe.validation.every or start), start})
    return [range(*pair) for pair in pairwise(ordered)]
