"""A diagnostic: run for a set number of iterations, as the authors' evaluator does.

With `depth+2` the count comes from the true depth, which `solve` never has.
"""

from collections.abc import Iterable, Iterator
from itertools import tee
from typing import Literal

from keras_lss.circuits.circuit import Circuit
from keras_lss.circuits.exact import depths
from keras_lss.core.latent_solver import LatentSolver
from keras_lss.core.rollout import Rollout
from keras_lss.core.solution import Ending, Solution, solution_of
from keras_lss.runtime import progress


def solve_for(
    model: LatentSolver, iterations: int | Literal["depth+2"], circuits: Iterable[Circuit]
) -> Iterator[Solution]:
    """The stopping rule plays no part: a solution counts as converged if no node is empty."""
    originals, circuits = tee(circuits)
    for batch in model.equal_batches(circuits):
        counts = [
            int(depths(c).max()) + 2 if iterations == "depth+2" else iterations for c in batch
        ]
        rollout, endings = Rollout.of(model, batch), {}
        for step in rollout.steps(max(counts)):
            for row in (row for row, count in enumerate(counts) if count == step.number):
                endings[row] = Ending(rollout.values[row], step.number, stopped=True)
            progress.advance(len(batch) / max(counts))
        yield from (solution_of(next(originals), c, endings[row]) for row, c in enumerate(batch))
