"""A pool of local processes, which end with their parent however it dies."""

import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor

# loky starts its workers and trackers with `python -m` and `python -c`, which would import from
# the working folder. And a tracker would warn as it tidies up after a signal.
_ENVIRONMENT = {"PYTHONSAFEPATH": "1", "PYTHONWARNINGS": "ignore:resource_tracker"}


def local_pool(workers: int, set_up: Callable[[], object] | None = None) -> Executor:
    """Each worker calls `set_up` first.

    Not the standard library's pool: its fork is unsafe under JAX, and its spawn reruns the
    user's script.
    """
    from unittest.mock import patch

    import loky

    with patch.dict(os.environ, _ENVIRONMENT):
        pool = loky.ProcessPoolExecutor(
            workers, initializer=_begin, initargs=(os.getpid(), set_up), env=_ENVIRONMENT
        )
        pool.submit(int)  # The first call starts the processes.
    return pool


def _begin(parent: int, set_up: Callable[[], object] | None) -> None:
    def end_with_the_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C.
    threading.Thread(target=end_with_the_parent, daemon=True).start()
    if set_up:
        set_up()
