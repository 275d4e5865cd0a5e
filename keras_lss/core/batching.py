"""How large a batch is, and how long the device runs before the host looks at it.

On a CPU a circuit's size alone decides the shape that it runs in, so its neighbours cannot
change even a rounding.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby, islice

import numpy as np

from keras_lss.circuits.circuit import Circuit, blank_batch
from keras_lss.circuits.inputs import model_inputs
from keras_lss.core.loop import Recurrent
from keras_lss.core.rollout import Rollout
from keras_lss.core.solution import Ending
from keras_lss.recipe.models import ModelTable
from keras_lss.runtime import progress
from keras_lss.runtime.backend import accelerator_bytes

_SMALLEST_SIZE = 32
_ANALYSIS_ROWS = 64  # On an accelerator.
_CPU_POSITIONS = 512  # A batch that stays in the processor's cache.
_ACCELERATOR_POSITIONS = 2**18
_CPU_WORK = 2**24  # About a second, in the units of `iterations_at_a_time`.
_ACCELERATOR_WORK = 2**34


def padded_size(nodes: int) -> int:
    """The next of 32, 48, 64, 96, 128, …: few compilations, and at most a third padding."""
    step = 2 ** max((nodes - 1).bit_length() - 2, 0)
    return max(_SMALLEST_SIZE, -(-nodes // step) * step)


def batch_rows(model: ModelTable, nodes: int, count: int, on_cpu: int | None = None) -> int:
    """How many of `count` circuits to run together."""
    positions = nodes * model.positions_a_node
    if (memory := accelerator_bytes()) is None:
        return on_cpu or max(1, _CPU_POSITIONS // positions)
    fit = min(_ACCELERATOR_POSITIONS // positions, memory // 4 // model.solving_bytes(nodes))
    return max(1, min(fit, 1 << (count - 1).bit_length()))


def iterations_at_a_time(model: ModelTable, rows: int, nodes: int) -> int:
    """Few enough that progress shows, and an interrupt is noticed."""
    positions = nodes * model.positions_a_node
    work = _CPU_WORK if accelerator_bytes() is None else _ACCELERATOR_WORK
    return max(1, work // (rows * positions * (positions + 1_024)))


def nodes_read_ahead() -> int:
    """A stream of circuits is taken in about this many nodes at a time."""
    return 2**17 if accelerator_bytes() is None else 4 * _ACCELERATOR_POSITIONS


def equal_batches(model: ModelTable, circuits: Iterable[Circuit]) -> Iterator[list[Circuit]]:
    """Neighbours of one size, a batch at a time, for analyses that follow every iteration."""
    for nodes, run in groupby(circuits, len):
        while batch := list(islice(run, batch_rows(model, nodes, _ANALYSIS_ROWS))):
            yield batch


# Solve circuits of one padded size. When some stop, those that wait take over their rows.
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
