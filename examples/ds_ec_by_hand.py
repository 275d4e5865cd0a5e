"""The recipe `ds_ec`, built by hand from public names. It ends with the recipe's weights.

python examples/ds_ec_by_hand.py
"""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import keras
from keras import ops

import keras_lss
from keras_lss import Unroll, layers, losses

STAGES = ("skewed", "uniform", "self_correction")


class Trapezoid(keras.optimizers.schedules.LearningRateSchedule):
    """A linear warm-up, a plateau, and a linear decay over the second half."""

    def __init__(self, steps: int, warmup: int) -> None:
        self.steps, self.warmup = steps, warmup

    def __call__(self, step: Any) -> Any:
        step = ops.cast(step, "float32")
        rise, fall = (step + 1) / max(self.warmup, 1), (self.steps - step) / (0.5 * self.steps)
        return 0.007 * ops.clip(ops.minimum(rise, fall), 0.0, 1.0)


def train_by_hand(
    steps: Sequence[int] = (600, 950, 600),
    warmup: int = 50,
    changes: Mapping[str, Any] | None = None,
) -> keras_lss.LatentSolver:
    """`steps` gives each stage's length, and `changes` any overrides of how circuits are drawn."""
    task = keras_lss.load("ds_ec").task  # Arithmetic mod 23.
    keras.utils.set_random_seed(0)
    model = keras_lss.LatentSolver(
        embedding=layers.CircuitEmbedding(modulus=23, hidden_dim=96),
        block=layers.RecurrentBlock(sharpness=4.0),
        head=layers.ValueHead(23),
        anchor=layers.DiscreteAnchor(96),
        task=task,
    )
    optimizer = keras.optimizers.Muon(
        Trapezoid(sum(steps), warmup),
        weight_decay=0.4,
        adam_lr_ratio=1.5,
        adam_beta_2=0.99,
        adam_weight_decay=None,
        exclude_layers=["read_out"],
    )
    loss = losses.LatentSupervision(label_smoothing=0.05, correct_step=task.correct_step)

    # The first two stages take one step from a random state. The last adds whole unrolls.
    one_step = {"one_step": Unroll(iterations=1, faulty=1.0)}
    unrolls = one_step, one_step, one_step | {"unroll": Unroll(faulty=0.5)}
    lengths = {f"stages.{name}.steps": count for name, count in zip(STAGES, steps, strict=True)}
    batches = keras_lss.training_batches("ds_ec", {**lengths, **(changes or {})})
    for count, unroll in zip(steps, unrolls, strict=True):
        model.compile(optimizer, loss, unroll)
        stage = (batch for batch in islice(batches, count))
        model.fit(stage, steps_per_epoch=count, shuffle=False, verbose=2)
    return model


if __name__ == "__main__":
    print(train_by_hand().solve("a = 3; b = a * a").values)
