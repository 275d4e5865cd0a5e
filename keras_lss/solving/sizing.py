"""How large a batch is, and how long the device runs before the host looks at it.

On a CPU a circuit's size alone decides the shape that it runs in, so its neighbours cannot
change even a rounding.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice

from keras_lss.backend import devices
from keras_lss.circuits.circuit import Circuit
from keras_lss.recipe.model_tables import ModelTable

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
    if (memory := devices.accelerator_bytes()) is None:
        return on_cpu or max(1, _CPU_POSITIONS // positions)
    fit = min(_ACCELERATOR_POSITIONS // positions, memory // 4 // model.solving_bytes(nodes))
    return max(1, min(fit, 1 << (count - 1).bit_length()))


def iterations_at_a_time(model: ModelTable, rows: int, nodes: int) -> int:
    """Few enough that progress shows, and an interrupt is noticed."""
    positions = nodes * model.positions_a_node
    work = _CPU_WORK if devices.accelerator_bytes() is None else _ACCELERATOR_WORK
    return max(1, work // (rows * positions * (positions + 1_024)))


def nodes_read_ahead() -> int:
    """A stream of circuits is taken in about this many nodes at a time."""
    return 2**17 if devices.accelerator_bytes() is None else 4 * _ACCELERATOR_POSITIONS


def equal_batches(model: ModelTable, circuits: Iterable[Circuit]) -> Iterator[list[Circuit]]:
    """Neighbours of one size, a batch at a time, for analyses that follow every iteration."""
    for nodes, run in groupby(circuits, len):
        while batch := list(islice(run, batch_rows(model, nodes, _ANALYSIS_ROWS))):
            yield batch
