"""The optimiser and its learning-rate schedule."""

import keras
from keras import ops

from keras_lss.recipe.settings import Optimizer
from keras_lss.runtime.backend import Tensor


class Trapezoid(keras.optimizers.schedules.LearningRateSchedule):
    """A linear warm-up, a plateau, and a linear decay to zero at the last step."""

    def __init__(self, settings: Optimizer, steps: int) -> None:
        self.settings = settings
        self.steps = steps

    def __call__(self, step: Tensor) -> Tensor:
        step = ops.cast(step, "float32")
        rise = (step + 1) / max(self.settings.warmup_steps, 1)
        fall = (self.steps - step) / max(self.settings.decay_share * self.steps, 1)
        return self.settings.learning_rate * ops.clip(ops.minimum(rise, fall), 0.0, 1.0)


def make_optimizer(settings: Optimizer, steps: int) -> keras.optimizers.Optimizer:
    schedule, clip = Trapezoid(settings, steps), settings.clip_norm
    if settings.kind == "adamw":
        return keras.optimizers.AdamW(
            schedule, weight_decay=settings.weight_decay, global_clipnorm=clip
        )
    return keras.optimizers.Muon(
        schedule,
        weight_decay=settings.weight_decay,
        adam_lr_ratio=settings.adam_ratio,
        global_clipnorm=clip,
        adam_beta_2=0.99,
        adam_weight_decay=None,
        exclude_layers=["read_out", "bias"],  # Embeddings are left to Adam by default.
    )
