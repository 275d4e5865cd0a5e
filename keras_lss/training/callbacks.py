"""A user's Keras callbacks, which see the whole run as one `fit`.

Their `model` is the solver, a batch's number is its step, and an epoch is the stretch between
two checkpoints.
"""

import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_lss.errors import InputError, RunError
from keras_lss.runtime.progress import new_bar


def checked_callbacks(callbacks: Any) -> list[keras.callbacks.Callback]:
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
    """Passes on the steps of each of the run's `fit` calls. The run calls `users` for the rest."""

    def __init__(
        self, callbacks: Sequence[keras.callbacks.Callback], solver: Any, step: int, **params: int
    ) -> None:
        super().__init__()
        self.step, self.solver, self._callbacks = step, solver, callbacks
        solver.stop_training = False
        self.users = keras.callbacks.CallbackList(
            list(callbacks), model=solver, verbose=0, **params
        )

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.users.on_train_batch_begin(self.step, logs)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        trainer = self.model  # Under JAX, asking for it puts the weights back in their variables.
        for callback in self._callbacks:  # `users` might run them on another thread.
            callback.on_train_batch_end(self.step, logs)
        self.step += 1
        trainer.stop_training = self.solver.stop_training


class Progress(keras.callbacks.Callback):
    """Counts steps across every `fit` of a run, and stops it when the loss is not finite."""

    def __init__(self, step: int, steps: int, shown: bool = True) -> None:
        super().__init__()
        self.step = step
        self.bar = new_bar(total=steps, initial=step, unit="step", disable=not shown)
        self._unread: list[dict[str, float]] = []

    def on_train_batch_end(self, batch: int, logs: Mapping[str, float]) -> None:
        self.step += 1
        scalars = {name: float(value) for name, value in logs.items()}
        if not math.isfinite(scalars["loss"]):
            raise RunError(f"the loss is NaN or infinite at step {self.step}")
        self._unread.append(scalars)
        shown = f"loss {scalars['loss']:.3f}, wrong {scalars['error_rate']:.2%}"
        self.bar.set_postfix_str(shown, refresh=False)
        self.bar.update()

    def means(self) -> dict[str, float]:
        """Each scalar's mean over the steps since the last call."""
        steps, self._unread = self._unread, []
        return {name: float(np.mean([step[name] for step in steps])) for name in steps[0]}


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
