"""A diagnostic: run for a set number of iterations, as the authors' evaluator does.

With `depth+2` the count comes from the true depth, which `solve` never has.
"""

from collections.abc import Iterable, Iterator
from typing import Literal

from keras_lss.circuits import Circuit, depths
from keras_lss.models.latent_solver import LatentSolver
from keras_lss.models.rollout import Rollout, equal_batches
from keras_lss.models.solving import Ending, Solution, solution_of


def solve_for(
    model: LatentSolver, iterations: int | Literal["depth+2"], circuits: Iterable[Circuit]
) -> Iterator[Solution]:
    """The stopping rule plays no part: a solution counts as converged if no node is empty."""
    for batch in equal_batches(model.spec, circuits):
        counts = [
            int(depths(c).max()) + 2 if iterations == "depth+2" else iterations for c in batch
        ]
        rollout, endings = Rollout.of(model, batch), {}
        for done in range(1, max(counts) + 1):
            rollout.advance()
            for row in (row for row, count in enumerate(counts) if count == done):
                endings[row] = Ending(rollout.values[row], done, stopped=True)
        yield from (solution_of(c, c, endings[row]) for row, c in enumerate(batch))
