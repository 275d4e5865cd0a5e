"""The callbacks of a run: progress, logs, and the relay to a user's own."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import keras

from keras_lss.errors import InputError
from keras_lss.runtime.progress import new_bar


def checked_callbacks(
    callbacks: keras.callbacks.Callback | Sequence[keras.callbacks.Callback],
) -> list[keras.callbacks.Callback]:
    listed = [callbacks] if isinstance(callbacks, keras.callbacks.Callback) else [*callbacks]
    for callback in listed:
        if not isinstance(callback, keras.callbacks.Callback):
            raise InputError(f"callbacks takes Keras callbacks, not {type(callback).__name__}")
        if isinstance(
            callback, keras.callbacks.LearningRateScheduler | keras.callbacks.ReduceLROnPlateau
        ):
            raise InputError("the recipe's [optimizer] table sets the rate; no callback can")
    return listed


class Relay(keras.callbacks.Callback):
    """Shows a user's callbacks the whole run as one `fit`. The run calls `users` for the rest.

    A batch's number is its step, and an epoch is the stretch between two checkpoints.
    """

    def __init__(
        self,
        callbacks: Sequence[keras.callbacks.Callback],
        solver: keras.Model,
        step: int,
        **params: int,
    ) -> None:
        super().__init__()
        self.step, self._callbacks = step, callbacks
        self.users = keras.callbacks.CallbackList(
            list(callbacks), model=solver, verbose=0, **params
        )

    def on_train_batch_begin(self, batch: int, logs: Mapping[str, float] | None = None) -> None:
        self.users.on_train_batch_begin(self.step, logs)

    def on_train_batch_end(self, batch: int, logs: Mapping[str, float] | None = None) -> None:
        for callback in self._callbacks:  # `users` might run them on another thread.
            callback.on_train_batch_end(self.step, logs)
        self.step += 1


class Progress(keras.callbacks.Callback):
    """One bar across every `fit` of a run. Keras calls it on a thread, so no step waits for it."""

    async_safe = True

    def __init__(self, step: int, steps: int, shown: bool = True) -> None:
        super().__init__()
        self.bar = new_bar(total=steps, initial=step, unit="step", disable=not shown)

    def compiling(self) -> None:
        self.bar.set_postfix_str("compiling")

    def on_train_batch_end(self, batch: int, logs: Mapping[str, float]) -> None:
        shown = f"loss {logs['loss']:.3f}, wrong {logs['error_rate']:.2%}"
        with self.bar.get_lock():
            self.bar.set_postfix_str(shown, refresh=False)
            self.bar.update()


class ScalarLog:
    """A TensorBoard event file, written in step with the run.

    Keras's callback would import TensorFlow under JAX, restart its count at each `fit`,
    and meet a full disk on a background thread.
    """

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._path = folder / f"events.out.tfevents.{time.time_ns()}"

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        # Imported here, so that taking steps needs no TensorBoard.
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        event = Event(wall_time=time.time(), step=step)
        for tag, value in scalars.items():
            event.summary.value.add(tag=tag, simple_value=value)
        with self._path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())
