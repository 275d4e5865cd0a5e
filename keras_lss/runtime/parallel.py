"""Data parallelism, on each backend's own engine, and the batches that `fit` takes.

Every process draws the same global batch and keeps its share, so the loss is that of one device.
"""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

import keras
import numpy as np

from keras_lss.errors import InputError, RunError
from keras_lss.runtime.backend import JAX, Tensor
from keras_lss.runtime.machine import Cluster, visible_gpus

if JAX:
    import jax
    from jax.experimental import multihost_utils
else:
    import tensorflow as tf


def join(cluster: Cluster) -> None:
    """Call this before the backend first computes. A CPU is split into virtual devices."""
    if JAX:
        if cluster.devices > 1:
            with suppress(RuntimeError):  # It has started; `data_parallel` counts its devices.
                jax.config.update("jax_num_cpu_devices", cluster.devices)
        if cluster.processes > 1:
            jax.config.update("jax_enable_preemption_service", False)  # It swallows SIGTERM.
            # Not keras.distribution.initialize, which probes for cloud clusters.
            jax.distributed.initialize(
                cluster.coordinator,
                cluster.processes,
                cluster.rank,
                local_device_ids=cluster.gpu_numbers(len(visible_gpus())),
                cluster_detection_method="deactivate",
                coordinator_bind_address=cluster.coordinator,
            )
        return
    if cluster.processes > 1 or _tensorflow_workers() > 1:
        raise InputError(
            "TensorFlow cannot train across processes: Keras's fit fails under "
            "MultiWorkerMirroredStrategy; use KERAS_BACKEND=jax, or --devices on one machine"
        )
    if cluster.devices > 1 and not tf.config.list_physical_devices("GPU"):
        cpu = tf.config.list_physical_devices("CPU")[0]
        parts = [tf.config.LogicalDeviceConfiguration()] * cluster.devices
        with suppress(RuntimeError):
            tf.config.set_logical_device_configuration(cpu, parts)


def _tensorflow_workers() -> int:
    try:
        return sum(map(len, json.loads(os.environ["TF_CONFIG"])["cluster"].values()))
    except (KeyError, TypeError, ValueError, AttributeError):
        return 1


@contextmanager
def data_parallel(cluster: Cluster) -> Iterator[None]:
    """Build, compile and fit a model inside this."""
    try:
        with _scope(cluster):
            yield
    except (RuntimeError, ValueError) as error:
        if cluster.processes == 1 or isinstance(error, InputError | RunError):
            raise
        cause = str(error).partition("\n")[0]
        raise RunError(f"the processes lost step, so see the others' output ({cause})") from None


def _scope(cluster: Cluster) -> AbstractContextManager[Tensor]:
    if cluster.replicas == 1:
        return nullcontext()
    if JAX:
        groups = [jax.local_devices(rank) for rank in range(cluster.processes)]
    else:
        groups = [tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")]
    if (fewest := min(map(len, groups))) < cluster.devices:
        raise InputError(f"--devices {cluster.devices}: the backend finds only {fewest}")
    chosen = [device for group in groups for device in group[: cluster.devices]]
    if JAX:
        return keras.distribution.DataParallel(devices=chosen, auto_shard_dataset=False).scope()
    return tf.distribute.MirroredStrategy(chosen).scope()


@contextmanager
def on_one_device() -> Iterator[None]:
    """Leave `data_parallel` for a while. Under TensorFlow, variables keep their own strategy."""
    before = keras.distribution.distribution()
    keras.distribution.set_distribution(None)
    try:
        yield
    finally:
        keras.distribution.set_distribution(before)


def whole_step_compiles() -> bool:
    """Under `MirroredStrategy`, the model compiles each replica's gradients itself."""
    return JAX or not tf.distribute.has_strategy()


def from_rank_zero(arrays: list[np.ndarray]) -> list[np.ndarray]:
    """What rank 0 passed. Every process calls this, with arrays of the same shapes."""
    if not JAX or jax.process_count() == 1:
        return arrays
    return multihost_utils.broadcast_one_to_all(arrays)


def on_every_rank(array: np.ndarray) -> np.ndarray:
    """What each process passed, in order of rank."""
    if not JAX or jax.process_count() == 1:
        return array[None]
    return multihost_utils.process_allgather(array)


def as_dataset(batches: Callable[[], Iterator[Tensor]]) -> Tensor:
    """Global batches, for `fit`. Keras would hide their size from TensorFlow.

    Each call of `batches` starts at the first again.
    """
    if JAX:
        rank, processes = jax.process_index(), jax.process_count()
        return (_shard(batch, rank, processes) for batch in batches())

    strategy = tf.distribute.get_strategy()
    replicas = strategy.num_replicas_in_sync

    def shards() -> Iterator[Tensor]:  # Under a strategy, Keras takes a look and then starts again.
        for batch in batches():
            yield from (_shard(batch, index, replicas) for index in range(replicas))

    def dataset(_: object = None) -> Tensor:
        signature = keras.tree.map_structure(_of_any_size, next(shards()))
        return tf.data.Dataset.from_generator(shards, output_signature=signature)

    return strategy.distribute_datasets_from_function(dataset) if replicas > 1 else dataset()


def _of_any_size(array: np.ndarray) -> Tensor:
    return tf.TensorSpec([None] * array.ndim, array.dtype)


def _shard(batch: Tensor, index: int, count: int) -> Tensor:
    if count == 1:
        return batch
    return keras.tree.map_structure(lambda array: np.split(array, count)[index], batch)
