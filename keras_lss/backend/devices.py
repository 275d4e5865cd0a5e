"""The devices that the backend computes on."""

from keras_lss.backend import JAX

if JAX:
    import jax
else:
    import tensorflow as tf

# TensorFlow has no public way to ask.
_ASSUMED_GPU_BYTES = 8 * 2**30


def devices() -> list[str]:
    """Those that the backend sees, the one it computes on first."""
    if JAX:
        return [f"{device.platform}:{device.id} ({device.device_kind})" for device in jax.devices()]
    found = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return [device.name.removeprefix("/device:").lower() for device in found]


def accelerator_bytes() -> int | None:
    """The memory of the accelerator in use; `None` on a CPU."""
    if not JAX:
        return _ASSUMED_GPU_BYTES if tf.config.list_logical_devices("GPU") else None
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        return None
    return (device.memory_stats() or {}).get("bytes_limit", _ASSUMED_GPU_BYTES)
