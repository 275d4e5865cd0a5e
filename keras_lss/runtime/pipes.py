"""Gather what a slow source gives into groups, so that work can start before it ends."""

import os
import queue
import stat
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from keras_lss.runtime.files import source_of

PAUSE_SECONDS = 0.2
LONGEST_WAIT_SECONDS = 2.0  # For a source that trickles and never pauses.
LARGEST_GROUP = 4_096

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
    arrived: queue.Queue[list[Item] | Exception | None] = queue.Queue(LARGEST_GROUP)
    abandoned = threading.Event()

    def read() -> None:
        try:
            for item in items:
                arrived.put([item])
                if abandoned.is_set():
                    return
            arrived.put(None)
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=read, daemon=True).start()
    group: list[Item] = []
    try:
        while True:
            try:
                message = arrived.get(timeout=PAUSE_SECONDS if group else None)
            except queue.Empty:
                message = []
            if message is None:
                break
            if isinstance(message, Exception):
                raise message
            if not group:
                due = time.monotonic() + LONGEST_WAIT_SECONDS
            group += message
            if not message or len(group) == LARGEST_GROUP or time.monotonic() > due:
                yield group
                group = []
        if group:
            yield group
    finally:
        abandoned.set()
        while not arrived.empty():  # Frees the thread if it waits for room.
            arrived.get()
