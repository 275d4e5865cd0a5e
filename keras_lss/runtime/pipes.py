"""Gather what a slow source gives into groups, so that work can start before it ends."""

import os
import queue
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from keras_lss.runtime.files import source_of

PAUSE_SECONDS = 0.2
LONGEST_WAIT_SECONDS = 2.0  # For a source that trickles and never pauses.
LARGEST_GROUP = 4_096

_END = object()

Item = TypeVar("Item")


def in_groups(items: Iterator[Item], path: Path) -> Iterator[list[Item]]:
    """`items` are read from `path`. A regular file's are one group, and a pipe's may be many."""
    try:
        source = source_of(path)
        status = source.stat() if isinstance(source, Path) else os.fstat(source.fileno())
        may_pause = not stat.S_ISREG(status.st_mode)
    except (OSError, ValueError):  # If it cannot be read, reading it says why.
        may_pause = False
    yield from _as_they_arrive(items) if may_pause else [list(items)]


def _as_they_arrive(items: Iterator[Item]) -> Iterator[list[Item]]:
    """Yield what has arrived whenever `items` pauses, or much has gathered.

    An error of `items` is raised as soon as it is met, in place of the group that it is in.
    """
    arrived: queue.Queue[Any] = queue.Queue(LARGEST_GROUP)

    def read() -> None:
        try:
            for item in items:
                arrived.put(item)
            arrived.put(_END)
        except Exception as error:
            arrived.put(error)

    def take(timeout: float | None) -> Any:
        if isinstance(message := arrived.get(timeout=timeout), Exception):
            raise message
        return message

    threading.Thread(target=read, daemon=True).start()
    while (first := take(None)) is not _END:
        group, due = [first], time.monotonic() + LONGEST_WAIT_SECONDS
        with suppress(queue.Empty):
            while len(group) < LARGEST_GROUP and time.monotonic() < due:
                if (item := take(PAUSE_SECONDS)) is _END:
                    arrived.put(_END)  # For the outer loop.
                    break
                group.append(item)
        yield group
