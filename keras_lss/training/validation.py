"""Score a model in training as it will be loaded, and say in words whether it generalises."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from keras_lss.errors import InputError
from keras_lss.layers.basics import blank_weights
from keras_lss.runtime import progress
from keras_lss.runtime.parallel import on_one_device
from keras_lss.scoring import Score, attempts, summarise
from keras_lss.solver import Solver
from keras_lss.spec import ModelSpec
from keras_lss.storage import build_model
from keras_lss.training.plan import Plan

_FITS = 0.9  # A model that solves less of what it trained on is undertrained.
_MOST_HELD_OUT = 2_000  # Of the examples that a run holds out by itself, it scores so many.
TRAINING_DATA, HELD_OUT = "the training data", "the held-out examples"


class Verdict(NamedTuple):
    text: str
    passed: bool | None  # `None` if nothing was validated.
    accuracy: float | None  # The lowest over the sets that were not trained on.


class Validator:
    """It scores a copy of the model: on one device, and in float32."""

    def __init__(self, plan: Plan) -> None:
        self._settings, self._task = plan.recipe.validation, plan.recipe.task.task
        self._trained_size, self._is_a_try = plan.recipe.task.size or 1, plan.tries_left is not None
        self._sizes, spec = list(self._settings.sizes), ModelSpec.of(plan.recipe)
        if self._sizes and max(self._sizes) <= self._trained_size and not self._task.has_depths:
            with suppress(InputError):  # Some tasks have one size alone.
                spec.check_size(larger := self._settings.beyond * self._trained_size)
                self._task.generate(larger)
                self._sizes.append(larger)
        trained, held = plan.split
        own = trained.examples if trained and trained.validates else []
        self._trained = self._sample(own, self._settings.count)
        self._held_out = held if self._settings.data else self._sample(held, _MOST_HELD_OUT)
        self._latest: tuple[int, list[Score]] = (-1, [])
        with blank_weights():  # Before `data_parallel`, which would spread it.
            self._twin = build_model(spec)

    def _sample(self, examples: Sequence[object], count: int) -> list[object]:
        """At random, since a file may be sorted."""
        rows = np.random.default_rng(self._settings.seed).permutation(len(examples))[:count]
        return [examples[row] for row in sorted(rows)]

    def plain_copy(self, solver: Solver) -> Solver:
        weights = solver.get_weights()
        with on_one_device():
            self._twin.set_weights(weights)
        return self._twin

    def scores(self, solver: Solver, step: int) -> list[Score]:
        if self._latest[0] != step:
            self.plain_copy(solver)
            scores = [self._at_size(size) for size in self._sizes]
            held_out = self._settings.data or HELD_OUT
            given = {TRAINING_DATA: self._trained, held_out: self._held_out}.items()
            scores += [self._score(title, each, len(each), title) for title, each in given if each]
            self._latest = step, scores
        return self._latest[1]

    def fit_so_far(self, solver: Solver) -> float:
        """The share that it solves of what it is trained on."""
        self.plain_copy(solver)
        if self._trained:
            return self._score(TRAINING_DATA, self._trained, len(self._trained)).accuracy
        return self._at_size(self._trained_size).accuracy

    def _at_size(self, size: int) -> Score:
        examples = self._task.generate(size, self._settings.count, seed=self._settings.seed)
        return self._score(f"examples of size {size:,}", examples, self._settings.count)

    def _score(
        self, title: str, examples: Iterable[object], count: int, file: str | None = None
    ) -> Score:
        with on_one_device(), progress.shown(f"scoring {title}", count):
            return summarise(attempts(self._twin.solve_many, examples, self._twin.task), file=file)

    def verdict(self, scores: list[Score]) -> Verdict:
        task, trained = self._task, self._trained_size
        sizes = "lengths" if task.position_axes == ("length",) else "sizes"
        said = [f"Trained on {sizes} up to {trained:,}."]
        if not (unseen := [score for score in scores if score.file != TRAINING_DATA]):
            return Verdict(f"{said[0]} Nothing was held out, so nothing was tested.", None, None)
        worst = min(reversed(unseen), key=lambda score: score.accuracy)
        least = worst.nodes
        if worst.file and not task.has_depths:
            least = min(map(task.size_of, self._held_out))
        span = f"{sizes} {least:,} to" if least < worst.nodes else sizes[:-1]
        count = f"{worst.solved:,} of" if worst.solved < worst.circuits else "All"
        examples = f"{worst.circuits:,} {'held-out' if worst.file else 'new'} {task.noun}s"
        said.append(f"{count} {examples} of {span} {worst.nodes:,} are right.")
        if max(score.nodes for score in unseen) <= trained:
            said.append(f"{'Greater' if sizes == 'lengths' else 'Larger'} {sizes} were not tested.")
        fit = min((score.accuracy for score in scores if score.nodes <= trained), default=1.0)
        if not (passed := worst.accuracy >= self._settings.target):
            said.append(_advice(fit, worst.nodes > trained, sizes, self._is_a_try))
        return Verdict(" ".join(said), passed, worst.accuracy)


def _advice(fit: float, larger: bool, sizes: str, is_a_try: bool) -> str:
    if fit < _FITS:
        return (
            f"It solves only {fit:.0%} at the {sizes} that it trained on, so it is undertrained. "
            "Raise --steps, and for many symbols model.hidden_dim and model.mlp_dim."
        )
    if not larger:
        return "It nearly fits. Raise --steps, or give it more examples."
    return (
        "It fits what it trained on, so it has learned a trick that suits small examples. "
        f"Train again with {'more --tries' if is_a_try else '--tries 3'}, with more --steps, or on "
        "examples of every size from the smallest up."
    )


def as_scalars(scores: list[Score]) -> dict[str, float]:
    scalars: dict[str, float] = {}
    for s in scores:
        name = "train" if s.file == TRAINING_DATA else "held_out" if s.file else f"n{s.nodes}"
        scalars |= {f"solved/{name}": s.accuracy, f"nodes_right/{name}": s.node_accuracy}
    return scalars
