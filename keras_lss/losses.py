"""Mechanism 2, latent supervision: a loss on every node, after every iteration t."""

from collections.abc import Callable, Mapping
from types import ModuleType
from typing import NamedTuple

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_lss.errors import InputError
from keras_lss.layers.basics import nan_outside, serializable
from keras_lss.runtime.backend import Tensor
from keras_lss.tasks.base import ABSENT, Ints

__all__ = ["Final", "LatentSupervision", "SelfScheduled", "depth_targets", "self_scheduled"]

CorrectStep = Callable[[Mapping[str, Tensor], Tensor, ModuleType], Tensor]
Schedule = float | Callable[[Tensor], Tensor]  # A number, or a function of the optimiser's step.
_ALPHA_OVER_ACCURACY = 0.9


class Lesson(NamedTuple):
    """What training knows at one iteration. On a grid, `nodes` stands for two axes."""

    answers: Tensor  # [batch, nodes]: the final values.
    correct_step: Callable[[], Tensor]  # [batch, nodes]: what this iteration should give.
    alpha: Tensor  # [batch, 1]: α at this step.
    number: Tensor = 1  # [batch, 1]: the iteration, from 1.
    left: Tensor = 0  # How many iterations of this step come after it,
    length: Tensor = 1  # and how many the step has.


class Supervision(keras.losses.Loss):
    """Base class for the loss of a `LatentSolver`.

    Subclass it, and write `losses`, and `targets` if they are not those by depth. As the loss of
    any other Keras model, it is the cross-entropy of logits against integer targets.

    Args:
        label_smoothing: The share of each target that is spread over all classes.
    """

    correct_step: CorrectStep | None = None

    def __init__(self, label_smoothing: float = 0.0, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.label_smoothing = label_smoothing

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return cross_entropy(y_true, y_pred, self.label_smoothing)

    def get_config(self) -> dict[str, object]:
        return {"label_smoothing": self.label_smoothing}

    def alpha_at(self, step: Tensor, answers: Tensor, logits: Tensor) -> Tensor:
        """α, for a batch that brings none. `answers` is −1 wherever nothing is scored."""
        return 0.0

    def iteration_weight(self, lesson: Lesson) -> Tensor:
        """The weight of all this iteration's losses, those on a token's other factors included."""
        return 1.0

    def targets(self, lesson: Lesson) -> Tensor:
        """[batch, nodes]: the class that counts as right."""
        return lesson.correct_step()

    def losses(self, targets: Tensor, logits: Tensor, lesson: Lesson) -> Tensor:
        """[batch, nodes]. Training takes the mean over iterations and real nodes."""
        raise NotImplementedError("a supervision defines losses(targets, logits, lesson)")


@serializable
class LatentSupervision(Supervision):
    """Supervision by depth:  loss = −log p[value(node) if depth(node) < t, else empty].

    It needs `y = {"values": …, "depths": …}`, or `correct_step`, or a model with a task.

    Args:
        label_smoothing: The share of each target that is spread over all classes.
        correct_step: A function `(example, values, xp)` that gives what one correct iteration
            makes of `values`. `example` has the entries of `x` and `y`, where a plain array is
            `example["x"]`, and `xp` is `keras.ops`. With it, the target after an injected fault
            is what the state implies, and not the true value. It is not saved with a model.

    Examples:
        >>> float(LatentSupervision()(np.array([0]), np.zeros((1, 2)))) > 0.69
        True
    """

    def __init__(
        self,
        label_smoothing: float = 0.0,
        correct_step: CorrectStep | None = None,
        **kwargs: object,
    ) -> None:
        super().__init__(label_smoothing, **kwargs)
        self.correct_step = correct_step

    def losses(self, targets: Tensor, logits: Tensor, lesson: Lesson) -> Tensor:
        return cross_entropy(targets, logits, self.label_smoothing)


@serializable
class SelfScheduled(Supervision):
    """Supervision that sees no depths:  loss = −log(p[value(node)] + α · p[empty]).

    A node does best to stay empty until it would be right with a chance above α, so the model finds
    its own order of work. Where an answer is not scored, any symbol is right.

    Args:
        alpha: A number under 1, or a function of the optimiser's step. If α is above the accuracy
            of an untrained model, that model does best to stay empty, and may never learn. So by
            default α is nine tenths of the share of its best guesses that are right in the batch.
        label_smoothing: The share of each target that is spread over all classes.
        normalised: Whether to divide the loss by 1 − α.
        guess_weight: How much cross-entropy among the symbols alone to add. Without it, a node
            that stays empty learns little about its value.
        guess_share: The last share of an unroll's iterations at which that is added.
    """

    def __init__(
        self,
        alpha: Schedule | None = None,
        label_smoothing: float = 0.01,
        normalised: bool = False,
        guess_weight: float = 1.0,
        guess_share: float = 1.0,
        **kwargs: object,
    ) -> None:
        super().__init__(label_smoothing, **kwargs)
        if not (alpha is None or callable(alpha) or 0 <= alpha < 1):
            raise InputError(f"alpha must be at least 0 and less than 1, not {alpha!r}")
        self.alpha, self.normalised = alpha, normalised
        self.guess_weight, self.guess_share = float(guess_weight), float(guess_share)

    def get_config(self) -> dict[str, object]:
        """A schedule is not saved, and the default takes its place."""
        own = {key: getattr(self, key) for key in ("normalised", "guess_weight", "guess_share")}
        return super().get_config() | own | {"alpha": None if callable(self.alpha) else self.alpha}

    def alpha_at(self, step: Tensor, answers: Tensor, logits: Tensor) -> Tensor:
        if self.alpha is not None:
            return self.alpha(step) if callable(self.alpha) else self.alpha
        right, scored = ops.argmax(logits[..., :-1], axis=-1) == answers, answers != ABSENT
        accuracy = ops.divide_no_nan(*(ops.sum(ops.cast(x, "float32")) for x in (right, scored)))
        return _ALPHA_OVER_ACCURACY * accuracy

    def targets(self, lesson: Lesson) -> Tensor:
        return lesson.answers

    def losses(self, targets: Tensor, logits: Tensor, lesson: Lesson) -> Tensor:
        losses = self_scheduled(targets, logits, lesson.alpha, self.label_smoothing)
        unfilled = (1 - lesson.alpha) * ops.softmax(logits)[..., -1]
        losses = ops.where(targets == ABSENT, -ops.log(1 + 1e-6 - unfilled), losses)
        if self.normalised:
            losses /= 1 - lesson.alpha
        if self.guess_weight:
            guessed = ops.where(targets == logits.shape[-1] - 1, ABSENT, targets)
            left, length = (ops.cast(count, "float32") for count in (lesson.left, lesson.length))
            weight = self.guess_weight * ops.cast(left < self.guess_share * length, "float32")
            losses += weight * cross_entropy(guessed, logits[..., :-1])
        return losses


@serializable
class Final(Supervision):
    """No latent supervision, as in the paper's baselines: cross-entropy at the last iteration."""

    def targets(self, lesson: Lesson) -> Tensor:
        return lesson.answers

    def losses(self, targets: Tensor, logits: Tensor, lesson: Lesson) -> Tensor:
        return cross_entropy(targets, logits, self.label_smoothing)

    def iteration_weight(self, lesson: Lesson) -> Tensor:
        return ops.cast(ops.where(lesson.left == 0, lesson.length, 0), "float32")


def depth_targets(values: Ints, depths: Ints, iteration: ArrayLike, modulus: int = 23) -> Ints:
    """The true state after `iteration` steps, with `modulus` for empty."""
    if (largest := np.max(values, initial=0)) > modulus:
        raise InputError(f"the value {largest} is past the modulus, {modulus}; pass `modulus`")
    return np.where(np.less(depths, iteration), values, modulus).astype(np.int32)


def cross_entropy(targets: Tensor, logits: Tensor, label_smoothing: float = 0.0) -> Tensor:
    """For each target; −1 costs nothing.

    With `label_smoothing`, a case that is already right stops pulling on the weights,
    which leaves the gradient to the few that are still wrong.
    """
    targets, classes = ops.cast(targets, "int32"), logits.shape[-1]
    wanted = ops.one_hot(targets, classes) * (1 - label_smoothing) + label_smoothing / classes
    losses = ops.where(targets == ABSENT, 0.0, -ops.sum(wanted * ops.log_softmax(logits), -1))
    return losses + nan_outside(targets, ABSENT, classes - 1, "a target", losses.dtype)


def self_scheduled(
    values: Tensor, logits: Tensor, alpha: Tensor, label_smoothing: float = 0.0
) -> Tensor:
    """The loss of each node, against its true value; −1 costs nothing.

    A node does best to stay empty until it would be right with a chance above `alpha`.
    `label_smoothing` also keeps `empty` within reach while `alpha` is 0.
    """
    values, classes = ops.cast(values, "int32"), logits.shape[-1]
    log_p = ops.log_softmax(logits)
    right = ops.sum(ops.one_hot(values, classes) * log_p, axis=-1)
    abstaining = log_p[..., -1] + ops.where(alpha > 0, ops.log(alpha + 1e-30), -1e9)
    credit = ops.logsumexp(ops.stack([right, abstaining]), axis=0)
    smoothed = (1 - label_smoothing) * credit + label_smoothing * ops.mean(log_p, axis=-1)
    bad = nan_outside(values, ABSENT, classes - 1, "a value", smoothed.dtype)
    return ops.where(values == ABSENT, 0.0, -smoothed) + bad


LOSSES = {"supervised": LatentSupervision, "self_scheduled": SelfScheduled, "final": Final}
