"""A pool of local processes, which end with their parent however it dies."""

import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor

# A signal ends a command at once, and loky's tracker would warn as it tidies up afterwards.
_QUIET_TRACKER = "ignore:resource_tracker"


def local_pool(workers: int, set_up: Callable[[], object] | None = None) -> Executor:
    """Each worker calls `set_up` first.

    Not the standard library's pool: its fork is unsafe under JAX, and its spawn reruns the
    user's script.
    """
    import loky

    filters = os.environ.get("PYTHONWARNINGS", "")
    if _QUIET_TRACKER not in filters:
        os.environ["PYTHONWARNINGS"] = f"{filters},{_QUIET_TRACKER}".lstrip(",")
    return loky.ProcessPoolExecutor(
        workers, initializer=_begin, initargs=(os.getpid(), set_up), env={"PYTHONSAFEPATH": "1"}
    )


def _begin(parent: int, set_up: Callable[[], object] | None) -> None:
    def end_with_the_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C.
    threading.Thread(target=end_with_the_parent, daemon=True).start()
    if set_up:
        set_up()
