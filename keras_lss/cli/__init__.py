"""The `keras-lss` command. It turns flags into calls of the library, and prints what they give.

This file has the command's process: its streams, its signals, and how it ends.
"""

import errno
import io
import os
import signal
import sys
from contextlib import suppress

from keras_lss.errors import InputError, RunError, exit_status
from keras_lss.runtime.files import remove_scratch
from keras_lss.runtime.machine import is_out_of_memory
from keras_lss.runtime.startup import own_the_process


def main() -> None:
    """Bad input and failed work end in one line, and never in a traceback."""
    take_over()  # Before the slow imports, so that Ctrl-C is quiet there too.
    from keras_lss.cli.app import app

    try:
        try:
            app(prog_name="keras-lss")
        finally:
            sys.stdout.flush()
    except (InputError, RunError) as error:
        _fail(error, exit_status(error))
    except OSError as error:
        if error.filename is None:  # The output may be what failed, so let Python not try again.
            with suppress(OSError):
                sys.stdout.close()
        if isinstance(error, BrokenPipeError):  # As under `| head`.
            sys.exit(1)
        _fail(error, 2 if error.errno == errno.ENAMETOOLONG else 1)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        _fail("out of memory; use fewer or smaller examples", 1)


def take_over() -> None:
    """Own the process, and leave at once on a signal: every file is safe at every moment."""
    for name in {"SIGINT", "SIGTERM", "SIGHUP"} & {*dir(signal)}:
        number = signal.Signals[name]
        if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGINT:  # Mind `nohup`.
            signal.signal(number, _leave)
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: PTH123, SIM115
    if not isinstance(sys.stdout, io.TextIOWrapper):
        sys.exit("error: standard output is closed, so results would be lost")
    sys.stdout.reconfigure(errors="backslashreplace")  # A name may not fit the terminal's encoding.
    own_the_process()


def _leave(number: int, _: object) -> None:
    remove_scratch()
    if {"train", "compare", "reproduce"} & {*sys.argv[1:2]}:
        with suppress(OSError):
            os.write(2, b"\nstopped; the same command resumes\n")
    os._exit(128 + number)


def _fail(cause: object, status: int) -> None:
    print(f"error: {cause}", file=sys.stderr)
    sys.exit(status)
