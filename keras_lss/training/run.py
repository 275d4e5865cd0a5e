"""Train a recipe to its end, from wherever its folder stands."""

import zlib
from contextlib import closing

import keras
import numpy as np

from keras_lss.environment import describe_environment
from keras_lss.errors import InputError, RunError
from keras_lss.evaluation.scores import attempts, score
from keras_lss.layers.common import blank_weights
from keras_lss.models.storage import build_model, save
from keras_lss.recipe.loading import to_toml
from keras_lss.recipe.settings import Recipe
from keras_lss.training.checkpoint import Position, restore_checkpoint, save_checkpoint
from keras_lss.training.cluster import Cluster
from keras_lss.training.distribution import data_parallel, on_every_rank
from keras_lss.training.fitting import fit_from, make_trainer
from keras_lss.training.reporting import ScalarLog
from keras_lss.training.run_folder import RunFolder
from keras_lss.training.trainer import Trainer


def announce(recipe: Recipe, finished: bool) -> bool:
    """Every process calls this first. Returns whether rank 0 found the run finished."""
    ours = np.array([zlib.crc32(to_toml(recipe).encode()), finished], np.uint32)
    checksums, flags = on_every_rank(ours).T
    for rank in np.flatnonzero(checksums != checksums[0]):
        raise InputError(
            f"ranks 0 and {rank} differ in recipe or seed; give every process the same"
        )
    return bool(flags[0])


def train(folder: RunFolder, cluster: Cluster) -> None:
    """Train in a folder that the caller has claimed."""
    try:
        with data_parallel(cluster):
            trainer = make_trainer(folder.recipe)
            position = restore_checkpoint(folder.checkpoint, trainer)
            environment = describe_environment() | {"replicas": cluster.replicas}
            folder.record_start(position.step, environment)
            log = ScalarLog(folder.logs)
            with closing(fit_from(position, trainer, folder.recipe)) as checkpoints:
                for position, scalars in checkpoints:
                    log.write(position.step, scalars)
                    save_checkpoint(folder.checkpoint, trainer, position)
        _finish(position, trainer, folder, log)
    except (OSError, RunError) as error:
        cause = f"cannot write: {error.strerror}" if isinstance(error, OSError) else error
        kept = (
            "the last good checkpoint is kept"
            if folder.checkpoint.exists()
            else "no checkpoint yet"
        )
        raise RunError(f"{folder.path}: {cause}; {kept}") from None


def follow(recipe: Recipe, cluster: Cluster) -> None:
    """Take the same steps as rank 0, and touch no file."""
    with data_parallel(cluster):
        trainer = make_trainer(recipe)
        for _ in fit_from(restore_checkpoint(None, trainer), trainer, recipe):
            pass


def _finish(position: Position, trainer: Trainer, folder: RunFolder, log: ScalarLog) -> None:
    """Save and score the model as it will be loaded: on one device, in float32."""
    with blank_weights():
        solver = build_model(trainer.solver.spec)
    solver.set_weights(trainer.solver.get_weights())
    save(solver, folder.model)

    recipe = folder.recipe
    count, seed = recipe.validation.count, recipe.validation.seed
    scores = [
        score(attempts(solver.solve_many, solver.spec.circuits(nodes, count, seed=seed)))
        for nodes in recipe.validation.sizes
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
