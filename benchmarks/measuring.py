"""What the benchmarks share."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

Result = TypeVar("Result")


class Finished(NamedTuple):
    output: str
    seconds: float
    cpu_seconds: float
    megabytes: float  # At the peak. It starts from this process's, so start no backend before.


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def command(*arguments: object, environment: Mapping[str, str] | None = None) -> Finished:
    """Run `keras-lss` in a process of its own. A negative result is a result."""
    began = time.perf_counter()
    words = [sys.executable, "-P", "-m", "keras_lss", *map(str, arguments)]
    process = subprocess.Popen(
        words, stdout=subprocess.PIPE, text=True, env=os.environ | dict(environment or {})
    )
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1):
        sys.exit(f"{' '.join(words)} failed")
    cpu = usage.ru_utime + usage.ru_stime
    return Finished(output, time.perf_counter() - began, cpu, usage.ru_maxrss / 1024)


def start_as_a_command() -> None:
    from keras_lss.runtime import startup

    startup.own_the_process()
    startup.start_backend()


def chosen(measures: Mapping[str, Result], names: list[str]) -> list[Result]:
    """Those in `names`, or all."""
    if unknown := set(names) - set(measures):
        sys.exit(f"no measure {min(unknown)!r}; there are: {', '.join(measures)}")
    sys.stdout.reconfigure(line_buffering=True)
    return [measure for name, measure in measures.items() if name in (names or measures)]


def run_chosen(measures: Mapping[str, Callable[[], None]], names: list[str]) -> None:
    for measure in chosen(measures, names):
        measure()
