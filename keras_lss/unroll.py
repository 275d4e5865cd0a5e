"""The unroll that trains a latent model, for any task:

    for each iteration:
        overwrite some of the state with faults
        logits, own state = step(state)
        target = correct_step(the true values, or the actual ones once they have had a fault)
        state  = the own state, or the one that holds the target

On the true values, `correct_step` gives the depth-supervised target, so a model that has made a
mistake is asked for the true value regardless. After an injected fault it is asked for what its
operands imply, which teaches it to recompute and never to copy itself. Under the self-scheduled
loss, every target is the final answer.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import keras
from keras import ops

from keras_lss.errors import InputError, users_code
from keras_lss.layers.basics import NOISE_SITE, everywhere, for_each_position, where_rows
from keras_lss.loop import Training
from keras_lss.losses import Lesson, Schedule, Supervision, cross_entropy
from keras_lss.pool import Pool
from keras_lss.runtime.backend import (
    JAX,
    Tensor,
    as_if,
    bounded_loop,
    uniform,
    while_loop,
)
from keras_lss.stopping import Iteration
from keras_lss.tasks.base import ABSENT, Shape

_FAULT_SITES = range(NOISE_SITE + 1, NOISE_SITE + 4)
_SEEDS_A_STEP = 4_096  # Each iteration takes the next.


@dataclass(frozen=True, kw_only=True)
class Unroll:
    """How a `LatentSolver` is trained. Pass it to `compile`. It is not saved with the model.

    Args:
        iterations: How many a step runs. By default, as many as the example is long, plus 2.
        iterations_per_cell: How many more it runs for each unit of the example's length.
        gradient_iterations: If set, only so many of the last iterations have a loss.
        states: With `"own"`, each iteration starts from the model's last state, errors included,
            which is the paper's self-correction. With `"true"`, it starts from the last target.
        faulty: The share of examples whose states are given wrong values.
        fault_rate: In those, each position's chance to take a random value before an iteration.
        recomputes: Whether the target after a fault follows from the state as it is. That needs
            a correct step. Otherwise the target stays true.
        state_gradient: The share of the gradient that goes back through a continuous state.
        state_noise: The deviation of noise on the state after each iteration.
        start_noise: The same on the first state, as a share of that state's own deviation.
        reuse_noise: Whether to derive each iteration's noise from the first draw. In a long
            unroll of a small block, sampling costs 5% of a step.
        rounding: How far a `SymbolAnchor` rounds: from 0 to 1, or a function of the step.
        factor_weight: The weight of the loss on all that a `FactorHead` reads besides the answers.
        pool: How many examples to carry from step to step, with their states. It is a multiple
            of the batch size. Late iterations then cost no more than the first.
        pool_iterations: After how many iterations an example leaves the pool.
        pool_until: It leaves sooner once the model has `"converged"` on it, or has `"solved"` it.
            With `"wrong"`, it leaves once the model has converged or has given a wrong value.
        remat: Whether to compute activations again for the gradient, which saves memory.

    Examples:
        >>> unroll = Unroll(iterations=2, pool=256, pool_iterations=32, faulty=0.5)
    """

    iterations: int | None = None
    iterations_per_cell: float = 0.0
    gradient_iterations: int | None = None
    states: Literal["own", "true"] = "own"
    faulty: float = 0.0
    fault_rate: float = 0.1
    recomputes: bool = True
    state_gradient: float = 1.0
    state_noise: float = 0.0
    start_noise: float = 0.0
    reuse_noise: bool = False
    rounding: Schedule = 1.0
    factor_weight: float = 1.0
    pool: int | None = None
    pool_iterations: int | None = None
    pool_until: Literal["converged", "solved", "wrong"] = "converged"
    remat: bool = False

    def __post_init__(self) -> None:
        for name in ("iterations", "gradient_iterations", "pool", "pool_iterations"):
            count = getattr(self, name)
            if count is not None and not (type(count) is int and count > 0):
                raise InputError(f"{name} must be a whole number from 1, not {count!r}")
        for name in ("faulty", "fault_rate", "state_gradient"):
            if not 0 <= getattr(self, name) <= 1:
                raise InputError(f"{name} must be from 0 to 1, not {getattr(self, name)!r}")
        if self.states not in ("own", "true"):
            raise InputError(f'states is "own" or "true", not {self.states!r}')
        if self.pool_until not in ("converged", "solved", "wrong"):
            raise InputError(f"pool_until is converged, solved or wrong, not {self.pool_until!r}")
        if self.pool and not (self.iterations and self.pool_iterations):
            raise InputError("a pool needs iterations and pool_iterations")
        if self.remat and not JAX:
            raise InputError("remat needs the JAX backend")

    def length(self, shape: Shape) -> int:
        """The most iterations in a step, for examples of this shape."""
        return (self.iterations or sum(shape) + 2) + int(self.iterations_per_cell * sum(shape))


class UnrollState(NamedTuple):
    """Where each example of a batch stands."""

    state: Tensor
    values: Tensor  # [batch, *positions]: what the state holds.
    truth: Tensor  # The same shape: the previous target.
    faulted: Tensor  # [batch]
    iterations: Tensor  # [batch]: so far.
    ended: Tensor  # [batch]: whether it may leave its pool.


class Outcome(NamedTuple):
    totals: Tensor  # The sum of `tally` over every answer that was asked for.
    # For metrics: the answers, with −1 where none is scored, and the last iteration's values.
    compared: tuple[Tensor, Tensor]
    kept: Sequence[Tensor] = ()  # What a pool takes back.


def tally(losses: Tensor, wrong: Tensor, kinds: Tensor) -> Tensor:
    """[3, kinds]: the sums of loss, wrong answers and answers. `kinds` is one-hot, or zeros."""
    scores = ops.stack([losses, ops.cast(wrong, losses.dtype), ops.ones_like(losses)])
    return ops.matmul(ops.reshape(scores, (3, -1)), ops.reshape(kinds, (-1, kinds.shape[-1])))


def per_position(weights: Tensor, like: Tensor) -> Tensor:
    """Sample weights, which may be given for each example or for each position."""
    weights = ops.cast(weights, "float32")
    return weights if len(weights.shape) > 1 else for_each_position(weights, like)


class Unrolling:
    """One batch on its way through an `Unroll`.

    Besides `values`, `y` may bring what would otherwise be worked out or drawn here. For each
    position, those are its `depths`, `weights`, `kinds` for the logs, the values at the `start`,
    and `faults` with an axis for the iterations. For each example, they are the `past` iterations
    that led to the start, the `iterations` to run, `alpha`, `rounding`, `sharpness` and `seed`.
    """

    def __init__(
        self,
        model: keras.Model,
        loss: Supervision,
        unroll: Unroll,
        x: Tensor,
        y: Mapping[str, Tensor],
        pool: Pool | None,
    ) -> None:
        self.model, self.loss, self.unroll, self.pool = model, loss, unroll, pool
        if pool:
            (x, y), self._pooled, self._vacant = pool.take(x, y)
        # A tensor, since `as_if` would find a stale value in the variable.
        self.x, self.y, self.step = x, y, ops.convert_to_tensor(model.optimizer.iterations)
        own_seed = ops.cast(self.step % 2**18, "int32") * _SEEDS_A_STEP
        self.seed = y["seed"][0] if "seed" in y else own_seed
        rounding = unroll.rounding(self.step) if callable(unroll.rounding) else unroll.rounding
        self.rounding = y["rounding"][0] if "rounding" in y else rounding
        encode = partial(model.encode, x, Training(y.get("sharpness"), self.seed))
        self.encoded, self._changing, self._penalty = as_if(model, encode)
        self.answers, self.slots = ops.cast(y["values"], "int32"), self.encoded.slots
        kinds = y["kinds"] if "kinds" in y else ops.where(self.slots, 0, ABSENT)
        self.kinds = ops.one_hot(kinds, len(model.answer_kinds))
        self.bound = unroll.length(tuple(self.answers.shape[1:]))
        if "iterations" in y and "faults" in y and not unroll.iterations:
            self.bound = y["faults"].shape[1]
        # A count that is known now makes a quicker loop.
        self.count = ops.max(y["iterations"]) if "iterations" in y else self.bound

    def run(self) -> Outcome:
        """Iterations before the last `gradient_iterations` only bring the state along."""
        model, count, bound = self.model, self.count, self.bound
        carry = self._start(), self._changing
        free, last = 0, self.unroll.gradient_iterations or bound
        if last < bound:
            free = count - (last if isinstance(count, int) else ops.minimum(count, last))
            bound = last
            _, carry = while_loop(
                lambda old: old[0] < free,
                lambda old: (old[0] + 1, self._carrying(*old)[0]),
                (ops.zeros((), "int32"), carry),
            )
            carry = keras.tree.map_structure(ops.stop_gradient, carry)

        def scored(index: Tensor, old: Tensor) -> Tensor:
            new, totals = self._carrying(free + index, old[0])
            return new, old[1] + totals

        body = keras.remat(scored) if self.unroll.remat else scored
        first = carry, ops.zeros((3, self.kinds.shape[-1]))
        (end, variables), totals = bounded_loop(body, first, count - free, bound)
        for variable, value in zip(model.changing_variables, variables, strict=True):
            variable.assign(ops.stop_gradient(value))
        answers = ops.where(self.slots, self.answers, ABSENT)
        if not self.pool:
            return Outcome(totals, (answers, end.values))
        leaving = end.ended | (end.iterations >= self.unroll.pool_iterations)
        kept = self.pool.packed(self.x, self.y, end, leaving)
        return Outcome(totals, (answers, end.values), kept)

    def _start(self) -> UnrollState:
        unroll, y = self.unroll, self.y
        values = y["start"] if "start" in y else ops.zeros_like(self.answers) + self.model.empty
        past = y["past"] if "past" in y else ops.zeros(values.shape[:1], "int32")
        state, no = self.model.hold(self.encoded, values), ops.zeros_like(past, "bool")
        if unroll.state_noise or unroll.start_noise:
            self._draws = uniform(ops.shape(state), self.seed, NOISE_SITE)
        if unroll.start_noise:
            size = ops.stop_gradient(ops.std(state, axis=-1, keepdims=True))
            state += unroll.start_noise * size * _noise(self._draws)
        new = UnrollState(state, values, values, no, past, no)
        return where_rows(self._vacant, new, UnrollState(*self._pooled)) if self.pool else new

    def _carrying(
        self, index: Tensor, carry: tuple[UnrollState, list[Tensor]]
    ) -> tuple[tuple[UnrollState, list[Tensor]], Tensor]:
        """A loop cannot assign, so it carries what dropout and batch normalisation change."""
        iteration = partial(self._iteration, index, carry[0])
        (new, totals), variables, penalty = as_if(self.model, iteration, carry[1])
        if penalties := [*self._penalty, *penalty]:  # Each answer bears them, as they are averaged.
            added = sum(ops.sum(ops.cast(each, "float32")) for each in penalties) * totals[2]
            totals += ops.pad(added[None], [(0, 2), (0, 0)])
        return (new, variables), totals

    def _iteration(self, index: Tensor, old: UnrollState) -> tuple[UnrollState, Tensor]:
        model, unroll, number = self.model, self.unroll, old.iterations + 1
        if unroll.faulty:
            old = self._with_faults(index, old)
        training = Training(self.y.get("sharpness"), self.seed + index, self.rounding)
        logits, state, by_factor = model.iterate(self.encoded, old.state, training, number)
        values = ops.argmax(logits, axis=-1)
        reference = where_rows(old.faulted & unroll.recomputes, old.values, old.truth)
        lesson = self._lesson(reference, logits, number, index)
        with users_code(f"the loss {type(self.loss).__name__}"):
            target = self.loss.targets(lesson)
            losses, target = self.loss.losses(target, logits, lesson), ops.cast(target, "int32")
            if tuple(losses.shape) != tuple(reference.shape):
                raise InputError(f"should give a loss for each node, not shape {losses.shape}")
        if by_factor:
            losses += unroll.factor_weight * for_each_position(self._factor_loss(by_factor), losses)
        losses *= self.loss.iteration_weight(lesson)
        if "weights" in self.y:
            losses *= per_position(self.y["weights"], losses)
        wrong, ended = (values != target) & (target != ABSENT), old.ended
        totals = tally(losses, wrong, self.kinds)

        if unroll.states == "true":
            values = ops.where(target == ABSENT, values, target)
            state = model.hold(self.encoded, values)
        else:
            state = self._passed_on(state, training, index)
        if self.pool:
            present = self.encoded.present
            done = Iteration(old.values, values, logits, number, present, model.empty, self.slots)
            finished = values != model.empty
            if unroll.pool_until == "solved":
                finished &= (values == self.answers) | (self.answers == ABSENT)
            ended = ops.cast(model.stopping(done), "bool") & done.every_slot(finished)
            if unroll.pool_until == "wrong":
                ended |= old.ended | ~done.every_slot(~wrong | (values == model.empty))
        return UnrollState(state, values, target, old.faulted, number, ended), totals

    def _with_faults(self, index: Tensor, old: UnrollState) -> UnrollState:
        if "faults" in self.y:
            faults = ops.take(self.y["faults"], index, axis=1)
        else:  # As `faults.Anywhere` draws them.
            (which, where, what), shape = _FAULT_SITES, ops.shape(old.values)
            faulty = uniform(shape[:1], self.seed, which) < self.unroll.faulty
            lands = uniform(shape, self.seed + index, where) < self.unroll.fault_rate
            draws = uniform(shape, self.seed + index, what)
            symbols = ops.cast(draws * (self.model.empty + 1), "int32")
            faults = ops.where(for_each_position(faulty, lands) & lands, symbols, ABSENT)
        hit = faults != ABSENT
        values = ops.where(hit, faults, old.values)
        state = self.model.overwrite(self.encoded, old.state, values, hit)
        return old._replace(state=state, values=values, faulted=old.faulted | ~everywhere(~hit))

    def _lesson(self, reference: Tensor, logits: Tensor, number: Tensor, index: Tensor) -> Lesson:
        answers = ops.where(self.slots, self.answers, 0)
        number = for_each_position(number, reference)
        if (alpha := self.y.get("alpha")) is None:
            alpha = self.loss.alpha_at(self.step, ops.where(self.slots, answers, ABSENT), logits)
        alpha = for_each_position(ops.cast(alpha, "float32"), reference)
        correct_step = partial(self._correct_step, answers, reference, number)
        return Lesson(answers, correct_step, alpha, number, self.count - 1 - index, self.count)

    def _correct_step(self, answers: Tensor, values: Tensor, number: Tensor) -> Tensor:
        step, task = self.loss.correct_step, self.model.task
        if "depths" in self.y and not step:
            is_due = ops.cast(self.y["depths"], "int32") < number
            return ops.where(is_due, answers, self.model.empty)
        if not (step := step or (task and task.target)):
            raise InputError('needs y = {"values": …, "depths": …}, or a correct_step function')
        inputs = self.x if isinstance(self.x, Mapping) else {"x": self.x}
        return step({**inputs, **self.y}, values, ops)

    def _factor_loss(self, by_factor: Mapping[str, Tensor]) -> Tensor:
        """[batch]: the mean over positions of every factor's loss, the answers left out."""
        given = self.model.factor_symbols(self.encoded, ops.zeros_like(self.answers) + ABSENT)
        total = ops.sum(sum(cross_entropy(given[f], x) for f, x in by_factor.items()), axis=1)
        # Where an answer stands, the last class, for no value, is wrong whatever the answer is.
        first, mask = self.model.factors[0], self.encoded.context["mask"]
        logits = by_factor[first]
        unvalued = ops.logsumexp(logits, -1) - ops.logsumexp(logits[..., :-1], -1)
        total += ops.sum(ops.where((given[first] == ABSENT) & mask, unvalued, 0), axis=1)
        return ops.divide_no_nan(total, ops.sum(ops.cast(mask, "float32"), axis=1))

    def _passed_on(self, state: Tensor, training: Training, index: Tensor) -> Tensor:
        """The model's own state, as the next iteration gets it."""
        unroll = self.unroll
        if unroll.state_gradient != 1:  # In a chaotic task it grows with each iteration back.
            frozen = ops.stop_gradient(state)
            state = frozen + unroll.state_gradient * (state - frozen)
        if unroll.state_noise and unroll.reuse_noise:
            # The fractional parts of multiples of the first draws are all but uncorrelated.
            multiples = self._draws * (101 + ops.cast(index, "float32"))
            state += unroll.state_noise * _noise(multiples - ops.floor(multiples))
        elif unroll.state_noise:
            draws = uniform(ops.shape(state), training.seed, NOISE_SITE)
            state += unroll.state_noise * _noise(draws)
        return self.model.anchor.rounded(state, training.rounding)


def _noise(draws: Tensor) -> Tensor:
    """From uniform draws, with a deviation of 1."""
    return (draws - 0.5) * 12**0.5
