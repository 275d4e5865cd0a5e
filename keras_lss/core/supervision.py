"""Mechanism 2, latent supervision: a loss on every node, after every iteration t."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_lss.core.layers import nan_outside
from keras_lss.core.task import ABSENT, Ints
from keras_lss.errors import InputError, located
from keras_lss.recipe.settings import Loss
from keras_lss.runtime.backend import Tensor
from keras_lss.runtime.importing import construct


class Lesson(NamedTuple):
    """What the trainer knows at one iteration. On a grid, `nodes` stands for two axes."""

    answers: Tensor  # [batch, nodes]: the final values.
    correct_step: Callable[[], Tensor]  # [batch, nodes]: what this iteration should give.
    alpha: Tensor  # [batch, 1]: the recipe's `alpha` at this step.
    number: Tensor = 1  # [batch, 1]: the iteration, from 1.
    left: Tensor = 0  # How many iterations of this step come after it,
    length: Tensor = 1  # and how many the step has.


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


class ByDepth(Supervision):
    """2a, by depth:  loss = −log p[value(node) if depth(node) < t, else empty]."""

    def losses(self, targets: Tensor, logits: Tensor, lesson: Lesson) -> Tensor:
        return cross_entropy(targets, logits, self.label_smoothing)


class SelfScheduled(Supervision):
    """2b, which sees no depths:  loss = −log(p[value(node)] + α · p[empty]).

    A node that abstains learns little about its value. So `guess_weight` adds that much
    cross-entropy among the symbols alone, over the last `guess_share` of a step's iterations.
    `normalised` divides the loss by 1 − α. Where an answer is not scored, any symbol is right.
    """

    def __init__(
        self,
        label_smoothing: float = 0.0,
        normalised: bool = False,
        guess_weight: float = 0.0,
        guess_share: float = 1.0,
    ) -> None:
        super().__init__(label_smoothing)
        self.normalised, self.guess_weight = normalised, float(guess_weight)
        self.guess_share = float(guess_share)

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
            late = ops.cast(lesson.left, "float32") < self.guess_share * ops.cast(
                lesson.length, "float32"
            )
            weight = self.guess_weight * ops.cast(late, "float32")
            losses += weight * cross_entropy(guessed, logits[..., :-1])
        return losses


class Final(Supervision):
    """No latent supervision, as in the paper's baselines: cross-entropy at the last iteration."""

    def targets(self, lesson: Lesson) -> Tensor:
        return lesson.answers

    def losses(self, targets: Tensor, logits: Tensor, lesson: Lesson) -> Tensor:
        weight = ops.cast(ops.where(lesson.left == 0, lesson.length, 0), "float32")
        return weight * cross_entropy(targets, logits, self.label_smoothing)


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


@keras.saving.register_keras_serializable(package="keras_lss")
class LatentSupervision(keras.losses.Loss):
    """Cross-entropy of logits [..., modulus + 1] against integer targets; −1 costs nothing."""

    def __init__(self, label_smoothing: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.label_smoothing = label_smoothing

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return cross_entropy(y_true, y_pred, self.label_smoothing)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"label_smoothing": self.label_smoothing}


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


_BUILT_IN = {"supervised": ByDepth, "self_scheduled": SelfScheduled, "final": Final}


def make_supervision(settings: Loss) -> Supervision:
    name, smoothing = settings.kind, settings.label_smoothing
    with located(f"loss.kind {name}"):
        found = _BUILT_IN.get(name, name)
        return construct(found, settings.options, Supervision, label_smoothing=smoothing)
