"""Gather what a slow source gives into groups, so that work can start before it ends."""

import queue
import threading
import time
from collections.abc import Iterator
from typing import TypeVar

PAUSE_SECONDS = 0.2
LONGEST_WAIT_SECONDS = 2.0  # For a source that trickles and never pauses.
LARGEST_GROUP = 4_096

Item = TypeVar("Item")


def as_they_arrive(items: Iterator[Item]) -> Iterator[list[Item]]:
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
