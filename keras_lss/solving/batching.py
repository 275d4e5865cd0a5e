"""Solve circuits of one padded size. When some stop, those that wait take over their rows."""

from collections import deque

import numpy as np

from keras_lss import progress
from keras_lss.circuits.circuit import Circuit, blank_batch
from keras_lss.encodings.inputs import model_inputs
from keras_lss.solving.loop import Recurrent
from keras_lss.solving.rollout import Rollout
from keras_lss.solving.sizing import batch_rows, iterations_at_a_time
from keras_lss.solving.solution import Ending


def solve_in_rows(
    model: Recurrent, circuits: list[Circuit], size: int, caps: list[int]
) -> list[Ending]:
    rows = batch_rows(model.recurrence.settings, size, len(circuits))
    budget = iterations_at_a_time(model.recurrence.settings, rows, size)
    rollout = Rollout(model, model_inputs(blank_batch(rows, size)))
    row_caps = np.zeros(rows, np.int64)  # An idle row has no iteration left.
    waiting = deque(range(len(circuits)))
    running: dict[int, int] = {}  # From a row to its circuit.
    endings: dict[int, Ending] = {}
    reported = 0.0

    while waiting or running:
        for row in range(rows):
            if waiting and row not in running:
                running[row] = index = waiting.popleft()
                rollout.restart(row, circuits[index])
                row_caps[row] = caps[index]

        # Come back when an eighth of the rows could take new circuits.
        rollout.run(row_caps, busy=rows - rows // 8 if waiting else 1, budget=budget)

        done = 0.0
        for row, index in list(running.items()):
            values, iterations = rollout.values[row], int(rollout.iterations[row])
            if rollout.stopped[row] or iterations >= caps[index]:
                del running[row]
                endings[index] = Ending(values.copy(), iterations, bool(rollout.stopped[row]))
            else:
                filled = np.mean(values[: len(circuits[index])] != model.empty)
                done += max(0.95 * filled, iterations / caps[index])
        done = max(reported, done + len(endings))
        progress.advance(done - reported)
        reported = done
    return [endings[index] for index in range(len(circuits))]
