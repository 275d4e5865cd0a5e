"""Score a model in training as it will be loaded: on one device, in float32."""

from itertools import islice
from operator import attrgetter
from typing import Any

from keras_lss.core.layers import blank_weights
from keras_lss.core.model import Solver
from keras_lss.core.spec import ModelSpec
from keras_lss.core.storage import build_model
from keras_lss.recipe.settings import Recipe
from keras_lss.runtime import progress
from keras_lss.runtime.parallel import on_one_device
from keras_lss.scoring.scores import Score, attempts, summarise
from keras_lss.training.plan import held_out

_LEARNED, _FITS = 0.5, 0.9


class Validator:
    def __init__(self, recipe: Recipe, given: Any = None) -> None:
        self._recipe, self._given, self._held_out = recipe, given, held_out(recipe)
        self._latest: tuple[int, list[Score]] = (-1, [])
        with blank_weights():  # Before `data_parallel`, which would spread it.
            self._twin = build_model(ModelSpec.of(recipe))

    def plain_copy(self, solver: Solver) -> Solver:
        weights = solver.get_weights()
        with on_one_device():
            self._twin.set_weights(weights)
        return self._twin

    def scores(self, solver: Solver, step: int) -> list[Score]:
        if self._latest[0] != step:
            twin = self.plain_copy(solver)
            with on_one_device():
                self._latest = step, self._score(twin)
        return self._latest[1]

    def _score(self, twin: Solver) -> list[Score]:
        settings, scores = self._recipe.validation, []
        for nodes in settings.sizes:
            circuits = twin.task.generate(nodes, settings.count, seed=settings.seed)
            with progress.shown(f"validating at size {nodes:,}", settings.count):
                scores.append(summarise(attempts(twin.solve_many, circuits, twin.task)))
        given = islice(self._given, settings.count) if self._recipe.task.given_only else ()
        for title, examples in (("the training data", given), (settings.data, self._held_out)):
            if examples := list(examples):
                with progress.shown(f"scoring {title}", len(examples)):
                    marked = attempts(twin.solve_many, examples, twin.task)
                    scores.append(summarise(marked, file=title))
        return scores

    def warn_if_undertrained(self, scores: list[Score]) -> None:
        size, task = self._recipe.task.size, self._twin.task
        if not (inside := [score for score in scores if score.nodes <= size]):
            return
        smallest = min(inside, key=attrgetter("nodes"))
        longest = max(scores, key=attrgetter("nodes"))
        if smallest.accuracy < _LEARNED:
            progress.warn(
                f"the model solves {smallest.accuracy:.0%} of {task.noun}s of size "
                f"{smallest.nodes}, which it trained on, so it is undertrained for this task; "
                "raise the stages' steps, and for many symbols model.hidden_dim and mlp_dim"
            )
        elif (
            longest.nodes > size
            and longest.accuracy < _FITS <= smallest.accuracy
            and not task.has_depths
        ):
            progress.warn(
                f"the model fits its training sizes, and solves only {longest.accuracy:.0%} of the "
                f"validation examples of up to {longest.nodes:,}, so it has learned a trick that "
                "suits short ones. Try another --seed, more steps, training examples of every "
                "length with long runs of one symbol among them, or another recipe: sequences "
                "reaches furthest"
            )


def as_scalars(scores: list[Score]) -> dict[str, float]:
    solved = {f"solved/n{score.nodes}": score.accuracy for score in scores}
    return solved | {f"nodes_right/n{score.nodes}": score.node_accuracy for score in scores}
