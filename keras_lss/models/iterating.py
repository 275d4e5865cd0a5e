"""The solving loop: iterate each circuit from the empty state until it stops by itself.

When one stops, the next that waits takes over its row of the batch.
"""

from collections import deque
from typing import TYPE_CHECKING

import numpy as np

from keras_lss.circuits.circuit import Circuit, blank_batch
from keras_lss.models.inputs import model_inputs
from keras_lss.models.rollout import Rollout
from keras_lss.models.solving import Ending
from keras_lss.models.spec import default_cap

if TYPE_CHECKING:
    from keras_lss.models.latent_solver import LatentSolver


def iterate_until_stopped(
    model: "LatentSolver", circuits: list[Circuit], size: int, max_iterations: int | None
) -> list[Ending]:
    rows = model.spec.batch_rows(size)
    rollout = Rollout(model, model_inputs(blank_batch(rows, size)))
    iterations = np.zeros(rows, int)
    waiting = deque(range(len(circuits)))
    running: dict[int, int] = {}  # From a row to its circuit.
    endings: dict[int, Ending] = {}

    while waiting or running:
        for row in range(rows):
            if waiting and row not in running:
                running[row] = waiting.popleft()
                rollout.restart(row, circuits[running[row]])
                iterations[row] = 0

        stopped = rollout.advance()
        iterations += 1

        for row, index in list(running.items()):
            cap = max_iterations or default_cap(len(circuits[index]))
            if stopped[row] or iterations[row] == cap:
                del running[row]
                values = rollout.values[row].copy()
                endings[index] = Ending(values, int(iterations[row]), bool(stopped[row]))
    return [endings[index] for index in range(len(circuits))]
