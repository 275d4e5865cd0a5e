"""A diagnostic: run for a set number of iterations, as the authors' evaluator does.

With `depth+2` the count comes from the true depth, which `solve` never has.
"""

from collections.abc import Iterable, Iterator
from itertools import tee
from typing import Any, Literal

from keras_lss.model import LatentSolver
from keras_lss.rollout import Rollout
from keras_lss.runtime import progress
from keras_lss.tasks.base import Ending, Solution


def solve_for(
    model: LatentSolver, iterations: int | Literal["depth+2"], circuits: Iterable[Any]
) -> Iterator[Solution]:
    """The stopping rule plays no part: a solution counts as converged if no node is empty."""
    originals, circuits = tee(circuits)
    for batch in model.equal_batches(circuits):
        counts = [model.task.depth(c) + 2 if iterations == "depth+2" else iterations for c in batch]
        rollout, endings = Rollout.of(model, batch), {}
        for step in rollout.steps(max(counts)):
            for row in (row for row, count in enumerate(counts) if count == step.number):
                endings[row] = Ending(rollout.values[row], step.number, stopped=True)
            progress.advance(len(batch) / max(counts))
        for row, as_read in enumerate(batch):
            yield model.task.solution_of(model.spec.example(next(originals)), as_read, endings[row])
