"""No process outlives its parent. The parent holds a child's standard input open, and the child
ends when that closes, which the system sees to however the parent dies.
"""

import os
import threading
from collections.abc import Callable

VARIABLE = "KERAS_LSS_ENDS_WITH_INPUT"


def end_with_the_parent(leave: Callable[[], object]) -> None:
    """Does nothing unless the parent has set `VARIABLE`."""

    def wait() -> None:
        os.read(0, 1)
        leave()

    if os.environ.pop(VARIABLE, None):
        threading.Thread(target=wait, daemon=True).start()
