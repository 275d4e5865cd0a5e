"""Progress with time left, on standard error. Work that ends quickly shows nothing."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Never

from tqdm import tqdm

from keras_lss.errors import terminal_text

_BAR: ContextVar["tqdm[Never] | None"] = ContextVar("bar", default=None)


def new_bar(**options: Any) -> "tqdm[Never]":
    seconds = 0.5 if sys.stderr.isatty() else 15  # Spare a log file.
    options = {"smoothing": 0.05, "mininterval": seconds, "maxinterval": 60} | options
    return tqdm(**options)


@contextmanager
def shown(label: str, total: float | None) -> Iterator[None]:
    """Show what `advance` reports inside this. Solvers report circuits, and parts of one."""
    known = "{desc}: {percentage:5.1f}%|{bar}| {elapsed} gone, {remaining} left"
    layout = known if total else "{desc}: {n:,.0f} done, {elapsed} gone"
    timing = {"delay": 2} if sys.stderr.isatty() else {"delay": 5, "mininterval": 5}
    # No smoothing gives the mean rate so far: compiling makes any shorter view jump.
    with new_bar(
        desc=label, total=total, bar_format=layout, leave=False, miniters=0, smoothing=0, **timing
    ) as bar:
        token = _BAR.set(bar)
        try:
            yield
        finally:
            _BAR.reset(token)


def advance(amount: float) -> None:
    """The last of the work draws nothing, since the bar is about to go."""
    bar = _BAR.get()
    if bar is not None and (not bar.total or bar.n + amount < bar.total * (1 - 1e-9)):
        bar.update(amount)


def say(message: str) -> None:
    """On a terminal, above any bar. `tqdm.write` would draw a bar that is not due yet."""
    print("\r\x1b[K" * sys.stderr.isatty() + terminal_text(message), file=sys.stderr)


def warn(message: str) -> None:
    say(f"warning: {message}")
