"""Train a recipe to its end, from wherever its folder stands."""

import time

import keras

from keras_lss.backend import as_dataset
from keras_lss.environment import describe_environment
from keras_lss.errors import RunError
from keras_lss.evaluation.scores import score
from keras_lss.models.latent_solver import LatentSolver
from keras_lss.models.storage import save
from keras_lss.recipe.settings import Recipe
from keras_lss.training.checkpoint import Position, restore_checkpoint, save_checkpoint
from keras_lss.training.examples import stage_at, training_batch
from keras_lss.training.optimizer import make_optimizer
from keras_lss.training.reporting import Progress, ScalarLog
from keras_lss.training.run_folder import RunFolder
from keras_lss.training.trainer import Trainer


def make_trainer(recipe: Recipe) -> Trainer:
    keras.utils.set_random_seed(recipe.seed)
    task = recipe.task
    solver = LatentSolver(modulus=task.modulus, operators=task.operators, **dict(recipe.model))
    trainer = Trainer(solver, recipe.loss.label_smoothing)
    trainer.compile(optimizer=make_optimizer(recipe.optimizer, recipe.steps), jit_compile=True)
    trainer.optimizer.build(trainer.trainable_variables)
    return trainer


def fit_steps(
    trainer: Trainer, recipe: Recipe, steps: range, *callbacks: keras.callbacks.Callback
) -> dict[str, float]:
    """Take `steps`, which lie within one stage. Returns the last one's scalars."""
    batches = as_dataset(training_batch(recipe, step) for step in steps)
    history = trainer.fit(
        batches, steps_per_epoch=len(steps), shuffle=False, verbose=0, callbacks=[*callbacks]
    )
    return {name: values[-1] for name, values in history.history.items()}


def train(folder: RunFolder) -> None:
    """Train in a folder that the caller has claimed."""
    trainer = make_trainer(folder.recipe)
    position = restore_checkpoint(folder.checkpoint, trainer)
    try:
        folder.record_start(position.step, describe_environment())
        log = ScalarLog(folder.logs)
        position = _train_from(position, trainer, folder, log)
        save(trainer.solver, folder.model)
        _validate(position, trainer.solver, folder, log)
    except (OSError, RunError) as error:
        cause = f"cannot write: {error.strerror}" if isinstance(error, OSError) else error
        kept = (
            "the last good checkpoint is kept"
            if folder.checkpoint.exists()
            else "no checkpoint yet"
        )
        raise RunError(f"{folder.path}: {cause}; {kept}") from None


def _train_from(
    position: Position, trainer: Trainer, folder: RunFolder, log: ScalarLog
) -> Position:
    recipe, step = folder.recipe, position.step
    began = time.monotonic() - position.seconds
    progress = Progress(step, recipe.steps)
    compiled_for = None
    with progress.bar:
        while step < recipe.steps:
            name, stage, start = stage_at(recipe, step)
            if compiled_for != (stage.one_step, stage.unroll):
                # Shapes may have changed, and TensorFlow would relax them to unknown.
                trainer.make_train_function(force=True)
                compiled_for = (stage.one_step, stage.unroll)
            progress.bar.set_description_str(name, refresh=False)
            steps = range(step, min(step + recipe.run.checkpoint_every, start + stage.steps))
            fit_steps(trainer, recipe, steps, progress)

            step = steps.stop
            position = Position(step, time.monotonic() - began)
            log.write(
                step, progress.means() | {"learning_rate": float(trainer.optimizer.learning_rate)}
            )
            save_checkpoint(folder.checkpoint, trainer, position)
    return position


def _validate(position: Position, solver: LatentSolver, folder: RunFolder, log: ScalarLog) -> None:
    recipe, settings = folder.recipe, folder.recipe.validation
    scores = [
        score(solver, solver.spec.circuits(nodes, settings.count, seed=settings.seed))
        for nodes in settings.sizes
    ]
    log.write(position.step, {f"solved/n{row['nodes']}": row["accuracy"] for row in scores})
    folder.finish(
        {
            "seed": recipe.seed,
            "backend": keras.backend.backend(),
            "steps": position.step,
            "parameters": solver.count_params(),
            "training_seconds": round(position.seconds, 1),
            "validation": scores,
        }
    )
