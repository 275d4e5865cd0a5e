"""Draw batches ahead of the steps that take them: on a thread, or in worker processes.

A thread keeps up with a CPU. An accelerator takes a step faster than one core draws a batch.
Run as a module, this file is a worker. It ends when its input does, and so with its parent.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Self

from keras_lss.errors import RunError


class Drawer:
    """`batch_at` maps a step to its batch. With workers, it must pickle."""

    def __init__(self, batch_at: Callable[[int], Any], end: int, workers: int = 0) -> None:
        self._batch_at, self._end = batch_at, end
        self._workers = [_start(batch_at) for _ in range(workers)]
        self._idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(workers or 1)
        self._coming: dict[int, Future[Any]] = {}

    def batches(self, steps: range) -> Iterator[Any]:
        for step in steps:
            # The batch of a step is kept until the next is taken: Keras looks at the first twice.
            wanted = range(step, min(step + 2 * len(self._workers) + 2, self._end))
            self._coming = {
                ahead: self._coming.get(ahead) or self._threads.submit(self._draw, ahead)
                for ahead in wanted
            }
            yield self._coming[step].result()

    def _draw(self, step: int) -> Any:
        if not self._workers:
            return self._batch_at(step)
        worker: Any = self._idle.get()
        try:
            pickle.dump(step, worker.stdin)
            worker.stdin.flush()
            return pickle.load(worker.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise RunError("a process that draws batches has died") from None
        finally:
            self._idle.put(worker)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.kill()
            worker.communicate()


def _start(batch_at: Callable[[int], Any]) -> "subprocess.Popen[bytes]":
    """Not `multiprocessing`: a fork is unsafe under JAX, and a spawn reruns the user's script."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", __name__]
    worker: Any = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
    )
    pickle.dump(batch_at, worker.stdin)
    return worker


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C.
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        batch_at = pickle.load(sys.stdin.buffer)
        while True:
            pickle.dump(batch_at(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
            sys.stdout.buffer.flush()
    os._exit(0)


if __name__ == "__main__":
    _serve()
