"""Draw batches ahead of the steps that take them: on a thread, or in worker processes.

A thread keeps up with a CPU. An accelerator takes a step faster than one core draws a batch.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

from keras_lss.errors import RunError
from keras_lss.runtime.processes import local_pool

_workers_batch_at: Callable[[int], Any]  # Sent once, since it may hold a whole data set.


class Drawer(ExitStack):
    """`batch_at` maps a step to its batch. With workers, it must pickle."""

    def __init__(self, batch_at: Callable[[int], Any], end: int, workers: int = 0) -> None:
        super().__init__()
        pool = local_pool(workers, partial(_keep, batch_at)) if workers else ThreadPoolExecutor(1)
        self._pool = self.enter_context(pool)
        self._draw = _draw_in_worker if workers else batch_at
        self._end, self._ahead = end, 2 * workers + 2
        self._coming: dict[int, Future[Any]] = {}

    def batches(self, steps: range) -> Iterator[Any]:
        try:
            for step in steps:
                # A step's batch is kept until the next is taken: Keras looks at the first twice.
                self._coming = {
                    ahead: self._coming.get(ahead) or self._pool.submit(self._draw, ahead)
                    for ahead in range(step, min(step + self._ahead, self._end))
                }
                yield self._coming[step].result()
        except BrokenExecutor:
            raise RunError("a process that draws batches has died") from None


def _keep(batch_at: Callable[[int], Any]) -> None:
    global _workers_batch_at
    _workers_batch_at = batch_at


def _draw_in_worker(step: int) -> Any:
    return _workers_batch_at(step)
