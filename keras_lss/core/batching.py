"""Solve many examples of one shape together. When some stop, those that wait take their rows."""

from collections import deque
from math import prod
from typing import Any

import numpy as np

from keras_lss.core.rollout import Rollout
from keras_lss.core.spec import ModelSpec
from keras_lss.core.task import Ending, Shape
from keras_lss.runtime import progress
from keras_lss.runtime.backend import accelerator_bytes

_ACCELERATOR_POSITIONS = 2**18
_CPU_WORK = 2**24  # About a second, in the units of `_iterations_at_a_time`.
_ACCELERATOR_WORK = 2**34


def batch_rows(spec: ModelSpec, shape: Shape, count: int, on_cpu: int | None = None) -> int:
    """How many of `count` examples to run together."""
    if (memory := accelerator_bytes()) is None:
        return on_cpu or spec.architecture.rows_on_cpu(prod(shape), count)
    by_positions = _ACCELERATOR_POSITIONS // (prod(shape) * spec.architecture.positions_a_node)
    by_memory = memory // 4 // spec.architecture.solving_bytes(prod(shape))
    return max(1, min(by_positions, by_memory, 1 << (count - 1).bit_length()))


def nodes_read_ahead() -> int:
    """A stream of examples is taken in about this many nodes at a time."""
    return 2**17 if accelerator_bytes() is None else 4 * _ACCELERATOR_POSITIONS


def solve_in_rows(model: Any, examples: list[Any], shape: Shape, caps: list[int]) -> list[Ending]:
    rows = batch_rows(model.spec, shape, len(examples))
    rollout = Rollout(model, model.task.blank_batch(rows, shape))
    waiting = deque(range(len(examples)))
    running: dict[int, int] = {}  # From a row to its example.
    endings: dict[int, Ending] = {}
    reported = 0.0

    while waiting or running:
        for row in range(rows):
            if waiting and row not in running:
                running[row] = waiting.popleft()
                rollout.restart(row, examples[running[row]])
        # The last few may run far longer than the rest, and would carry the idle rows along.
        if not waiting and (fewer := batch_rows(model.spec, shape, len(running))) <= rows // 4:
            rollout = rollout.fork([*running, *[0] * (fewer - len(running))])
            rows, running = fewer, dict(enumerate(running.values()))

        # Come back when an eighth of the rows could take new examples. An idle row has no cap.
        row_caps = [caps[running[row]] if row in running else 0 for row in range(rows)]
        budget = _iterations_at_a_time(model.spec, rows, shape)
        rollout.run(row_caps, busy=rows - rows // 8 if waiting else 1, budget=budget)

        done, slots = 0.0, rollout.slots
        for row, index in list(running.items()):
            values, iterations = rollout.values[row], int(rollout.iterations[row])
            if rollout.stopped[row] or iterations >= caps[index]:
                del running[row]
                endings[index] = Ending(values.copy(), iterations, bool(rollout.stopped[row]))
            else:
                filled = np.mean(values[slots[row]] != model.empty)
                done += max(0.95 * filled, iterations / caps[index])
        done = max(reported, done + len(endings))
        progress.advance(done - reported)
        reported = done
    return [endings[index] for index in range(len(examples))]


def _iterations_at_a_time(spec: ModelSpec, rows: int, shape: Shape) -> int:
    """Few enough that progress shows, and an interrupt is noticed."""
    positions = prod(shape) * spec.architecture.positions_a_node
    cost = positions + 1_024 if spec.architecture.workload.attended else 128
    work = _CPU_WORK if accelerator_bytes() is None else _ACCELERATOR_WORK
    return max(1, work // (rows * positions * cost))
