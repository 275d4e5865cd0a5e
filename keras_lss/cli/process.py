"""A command's process: its standard streams, its signals, and how it ends."""

import io
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from keras_lss.errors import InputError, RunError, exit_status, impossible_path

_GRACE_SECONDS = 1.0
_SIGNALS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)]

_parting_words = ""


def run(command: Callable[[], object]) -> None:
    """Bad input and failed work end in one line, and never in a traceback."""
    had_output = _open_closed_streams()
    try:
        try:
            if not had_output:
                raise RunError("standard output is closed, so results would be lost")
            command()
        finally:
            sys.stdout.flush()
    except (InputError, RunError) as error:
        _fail(error)
    except OSError as error:
        if cause := impossible_path(error):
            _fail(InputError(f"{error.filename!s:.80}: {cause}"))
        # If standard output is what failed, do not let Python try it again on the way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):  # As under `| head`.
            sys.exit(1)
        _fail(error)
    except Exception as error:
        from keras_lss.runtime.machine import is_out_of_memory

        if not is_out_of_memory(error):
            raise
        _fail(RunError("out of memory; use fewer or smaller circuits"))


def take_over() -> None:
    """Own the process, and leave at once on a signal: every file is safe at every moment.

    Python runs a handler only between its own instructions, and one iteration of a large circuit
    can take many seconds. So a thread listens too.
    """
    listening, told = socket.socketpair()
    told.setblocking(False)
    signal.set_wakeup_fd(told.detach())
    for number in _SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGINT:  # Mind `nohup`.
            signal.signal(number, lambda number, _: _leave(number))

    def listen() -> None:
        while (number := listening.recv(1)[0]) not in _SIGNALS:
            pass
        time.sleep(_GRACE_SECONDS)
        _leave(number)

    from keras_lss.runtime.startup import own_the_process

    own_the_process()  # Before the thread, which would get an arena of its own.
    threading.Thread(target=listen, daemon=True).start()


def when_stopped_say(words: str) -> None:
    global _parting_words
    _parting_words = f"\n{words}\n"


def _leave(number: int) -> None:
    with suppress(Exception):  # It may be half imported.
        sys.modules["keras_lss.runtime.files"].remove_scratch()
    with suppress(OSError):
        os.write(2, _parting_words.encode())
    os._exit(128 + number)


def _open_closed_streams() -> bool:
    """Otherwise the next file to be opened would take a stream's place. False if output was."""
    had_output = sys.stdout is not None
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_RDWR)
            if name != "stdin":  # A command that reads it says that it is closed.
                setattr(sys, name, os.fdopen(descriptor, "w"))
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    return had_output


def _fail(error: Exception) -> None:
    print(f"error: {error}", file=sys.stderr)
    sys.exit(exit_status(error))
