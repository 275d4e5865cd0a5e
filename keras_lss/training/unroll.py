"""The unroll that trains a latent model, for any task:

    for each iteration:
        overwrite some of the state with faults
        logits, own state = step(state)
        target = correct_step(the true values, or the actual ones once they have had a fault)
        state  = the own state, or the one that holds the target

On the true values, `correct_step` gives the depth-supervised target, so a model that has made a
mistake is asked for the true value regardless. After an injected fault it is asked for what its
operands imply, which teaches it to recompute and never to copy itself. Under the self-scheduled
loss, every target is the final answer. A one-step example is one iteration from a later state.
"""

from functools import partial
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_lss.core.block import Training, recording
from keras_lss.core.faults import make_faults
from keras_lss.core.layers import NOISE_SITE, everywhere, for_each_position, where_rows
from keras_lss.core.stopping import Iteration
from keras_lss.core.supervision import Lesson, make_supervision
from keras_lss.core.task import ABSENT
from keras_lss.errors import InputError, users_code
from keras_lss.recipe.settings import Recipe, Unroll
from keras_lss.runtime.backend import Tensor, bounded_loop, uniform, while_loop
from keras_lss.training.pool import Pools
from keras_lss.training.trainer import Examples, Kept, Trainer, tally


class Course(NamedTuple):
    """Where each example of a batch stands."""

    state: Tensor
    values: Tensor  # [batch, *positions]: what the state holds.
    truth: Tensor  # The same shape: the previous target.
    faulted: Tensor  # [batch]
    iterations: Tensor  # [batch]: so far.
    ended: Tensor  # [batch]: whether it may leave its pool.


class LatentTrainer(Trainer):
    def __init__(self, solver: Any, recipe: Recipe, given: Any = None) -> None:
        super().__init__(solver, recipe)
        self.supervision = make_supervision(recipe.loss)
        self.pools = Pools(recipe, solver, given)

    def totals(self, examples: Examples, settings: Any, kept: Kept) -> Tensor:
        if pool := getattr(settings, "pool", None):
            pool = self.pools.pools[number := self.pools.number_of(examples, settings)]
            examples, standing, vacant = pool.take(examples)
        training = Training(examples["sharpness"], examples["seed"][0])
        prepared = self.solver.block.prepare(self.inputs_of(examples), training)
        if getattr(settings, "sample_tokens", None):
            prepared = self.solver.factors.sample(prepared)
        start, no = examples["start"], ops.zeros_like(examples["past"], "bool")
        state = self.solver.hold(prepared, start)
        draws = uniform(ops.shape(state), training.seed, NOISE_SITE) if settings.state_noise else 0
        examples = {**examples, "draws": draws}
        if settings.state_noise and not isinstance(settings, Unroll):
            size = ops.stop_gradient(ops.std(state, axis=-1, keepdims=True))
            state += settings.state_noise * size * _noise(draws)
        course = Course(state, start, start, no, examples["past"], no)
        if pool:
            course = where_rows(vacant, course, Course(*standing))
        course, totals = self._unroll(examples, settings, prepared, course)
        if pool:
            leaving = course.ended | (course.iterations >= settings.pool_iterations)
            kept[number] = pool.packed(examples, course, leaving)
        return totals

    def keep(self, kept: Kept) -> None:
        for number, packed in kept.items():
            self.pools.pools[number].put(packed)

    def _unroll(
        self, examples: Examples, settings: Any, prepared: Any, course: Course
    ) -> tuple[Course, Tensor]:
        """Iterations before the last `gradient_iterations` only bring the state along."""
        kinds, count = self.kinds_of(examples), ops.max(examples["iterations"])
        most = settings.length(kinds.shape[1:-1]) if isinstance(settings, Unroll) else 1
        bound = most or examples["faults"].shape[1]
        if most and not getattr(settings, "min_iterations", None):
            count = most  # Known now, which makes a quicker loop.
        iteration = partial(self._iteration, examples, settings, prepared, count)
        free, last = 0, getattr(settings, "gradient_iterations", None) or bound
        if last < bound:
            free, bound = count - (last if count is most else ops.minimum(count, last)), last
            _, course = while_loop(
                lambda carry: carry[0] < free,
                lambda carry: (carry[0] + 1, iteration(*carry)[0]),
                (ops.zeros((), "int32"), course),
            )
            course = keras.tree.map_structure(ops.stop_gradient, course)

        def scored(index: Tensor, carry: tuple[Course, Tensor]) -> tuple[Course, Tensor]:
            course, losses, wrong = iteration(free + index, carry[0])
            return course, carry[1] + tally(losses, wrong, kinds)

        first = course, ops.zeros((3, kinds.shape[-1]))
        return bounded_loop(scored, first, count - free, bound)

    def _iteration(
        self,
        examples: Examples,
        settings: Any,
        prepared: Any,
        count: Tensor,
        index: Tensor,
        old: Course,
    ) -> tuple[Course, Tensor, Tensor]:
        """The next course; and for each answer its loss, and whether it is wrong."""
        solver, number = self.solver, old.iterations + 1
        seen: dict[str, Tensor] = {}
        if settings.faulty:
            old = self._with_faults(ops.take(examples["faults"], index, axis=1), prepared, old)
        training = Training(
            examples["sharpness"], examples["seed"][0] + index, examples["rounding"][0]
        )
        hooks = recording(solver.factors.logit_names if solver.factors else (), seen)
        now = solver.block.at_iteration(prepared, number)
        logits, state = solver.step(now, old.state, training, hooks=hooks)
        values = ops.argmax(logits, axis=-1)

        recomputes = old.faulted & make_faults(settings).recomputes
        reference = where_rows(recomputes, old.values, old.truth)
        target, losses = self._supervise(
            examples, reference, logits, number, count - 1 - index, count
        )
        if solver.factors:
            others = solver.factors.losses(prepared, values, seen)
            losses += self.recipe.loss.factor_weight * for_each_position(others, losses)

        wrong, ended = (values != target) & (target != ABSENT), old.ended
        if isinstance(settings, Unroll) and settings.states == "true":
            state, values = solver.hold(prepared, target), target
        elif isinstance(settings, Unroll):
            state = _passed_on(state, settings)
            if settings.state_noise:
                state += settings.state_noise * _noise(self._draws(examples, training.seed, index))
            state = solver.anchor.rounded(state, training.rounding)
        if getattr(settings, "pool", None):
            present, slots = solver.task.present_in(examples), examples["kinds"] != ABSENT
            done = Iteration(old.values, values, logits, number, present, solver.empty, slots)
            finished = values != solver.empty
            if settings.pool_until == "solved":
                finished &= (values == examples["answers"]) | (examples["answers"] == ABSENT)
            ended = ops.cast(solver.stopping(done), "bool") & done.every_slot(finished)
        return Course(state, values, target, old.faulted, number, ended), losses, wrong

    def _draws(self, examples: Examples, seed: Tensor, index: Tensor) -> Tensor:
        """Made-up symbols unroll far, and fresh draws would be a twentieth of their step.

        The fractional parts of multiples of the step's first draws are all but uncorrelated.
        """
        if self.solver.spec.architecture.anchor != "symbols":
            return uniform(ops.shape(examples["draws"]), seed, NOISE_SITE)
        multiples = examples["draws"] * (101 + ops.cast(index, "float32"))
        return multiples - ops.floor(multiples)

    def _with_faults(self, faults: Tensor, prepared: Any, course: Course) -> Course:
        hit = faults != ABSENT
        values = ops.where(hit, faults, course.values)
        state = self.solver.overwrite(prepared, course.state, values, hit)
        return course._replace(
            state=state, values=values, faulted=course.faulted | ~everywhere(~hit)
        )

    def _supervise(
        self,
        examples: Examples,
        reference: Tensor,
        logits: Tensor,
        number: Tensor,
        left: Tensor,
        length: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Each answer's target, and its loss."""
        lesson = Lesson(
            answers=examples["answers"],
            correct_step=lambda: self.solver.task.target(examples, reference, ops),
            alpha=for_each_position(examples["alpha"], reference),
            number=for_each_position(number, reference),
            left=left,
            length=length,
        )
        with users_code(f"loss.kind {self.recipe.loss.kind}"):
            targets = self.supervision.targets(lesson)
            losses = self.supervision.losses(targets, logits, lesson)
            if tuple(losses.shape) != tuple(reference.shape):
                raise InputError(f"should give a loss for each node, not shape {losses.shape}")
        return ops.cast(targets, "int32"), losses


def _passed_on(state: Tensor, settings: Unroll) -> Tensor:
    """The model's own state, with its gradient damped, if the recipe asks.

    Modular arithmetic is chaotic, so a gradient grows at each iteration that it goes back.
    """
    if settings.state_gradient != 1:
        frozen = ops.stop_gradient(state)
        state = frozen + settings.state_gradient * (state - frozen)
    return state


def _noise(draws: Tensor) -> Tensor:
    """From uniform draws, with a deviation of 1."""
    return (draws - 0.5) * 12**0.5
