"""Gather what a pipe gives into groups, so that work can start before it ends."""

import os
import queue
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from keras_lss.runtime.files import STANDARD_INPUT

_LARGEST_GROUP = 4_096
_GATHER_SECONDS = 0.2

Item = TypeVar("Item")


def in_groups(items: Iterator[Item], path: Path) -> Iterator[list[Item]]:
    """`items` are read from `path`. A regular file's are one group, and a pipe's may be many."""
    regular = True  # If it cannot be read, reading it says why.
    with suppress(OSError, ValueError, AttributeError):
        status = os.fstat(sys.stdin.fileno()) if path == STANDARD_INPUT else path.stat()
        regular = stat.S_ISREG(status.st_mode)
    if regular:
        yield list(items)
        return
    arrived: queue.Queue[Item | Exception] = queue.Queue(_LARGEST_GROUP)

    def read() -> None:
        try:
            while True:
                arrived.put(next(items))
        except Exception as error:  # At the end, that is `StopIteration`.
            arrived.put(error)

    (reader := threading.Thread(target=read, daemon=True)).start()
    while True:
        first = arrived.get()
        reader.join(_GATHER_SECONDS)
        taken = [first, *(arrived.get() for _ in range(arrived.qsize()))]
        if isinstance(last := taken[-1], Exception) and not isinstance(last, StopIteration):
            raise last
        if group := [item for item in taken if not isinstance(item, Exception)]:
            yield group
        if isinstance(last, StopIteration):
            return
