"""A user's Keras callbacks, which see the whole run as one `fit`.

Their `model` is the solver, a batch's number is its step, and an epoch is the stretch between
two checkpoints.
"""

from collections.abc import Sequence
from typing import Any

import keras

from keras_lss.errors import InputError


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
