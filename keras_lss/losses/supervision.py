"""What every kind of supervision offers."""

from collections.abc import Callable
from typing import NamedTuple

from keras_lss.backend import Tensor


class Lesson(NamedTuple):
    """What the trainer knows at one iteration. The modulus stands for empty."""

    answers: Tensor  # [batch, nodes]: the final values.
    correct_step: Callable[[], Tensor]  # [batch, nodes]: what this iteration should give.
    alpha: Tensor  # [batch, 1]: the recipe's `alpha` at this step.


class Supervision:
    """Subclass it, and write `losses`, and `targets` if they are not those by depth."""

    def __init__(self, label_smoothing: float = 0.0) -> None:
        self.label_smoothing = label_smoothing

    def targets(self, lesson: Lesson) -> Tensor:
        """[batch, nodes]: the class that counts as right."""
        return lesson.correct_step()

    def losses(self, targets: Tensor, logits: Tensor, lesson: Lesson) -> Tensor:
        """[batch, nodes]. The trainer takes the mean over iterations and real nodes."""
        raise NotImplementedError("a supervision defines losses(targets, logits, lesson)")
