"""The two kinds of failure that the command line reports without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral


def terminal_text(text: str) -> str:
    """A user's text, with whatever a terminal would obey or hide spelled out, as in `\\x1b`."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


class _Reported(Exception):
    """Its message may quote any name from a user's file, and is still safe to print."""

    def __str__(self) -> str:
        return "\n".join(map(terminal_text, super().__str__().split("\n")))


class InputError(_Reported, ValueError):
    """A circuit, recipe, model file or argument that the user has to correct."""


class RunError(_Reported, RuntimeError):
    """Work that started from good input and could not finish."""


def exit_status(error: Exception) -> int:
    return 2 if isinstance(error, InputError) else 1


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put `place` (a file, a line) in front of any `InputError` raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    except ValueError as error:
        if "embedded null" not in str(error):
            raise
        raise InputError(f"{place}: a path cannot hold a NUL character") from None


@contextmanager
def refusing(cause: str, *kinds: type[Exception]) -> Iterator[None]:
    """Report these kinds of error as bad input. In `cause`, {} stands for the error's words."""
    try:
        yield
    except InputError:
        raise
    except kinds as error:
        raise InputError(cause.format(getattr(error, "strerror", None) or error)) from None


def check_cap(cap: object) -> None:
    if cap is not None and not (isinstance(cap, Integral) and int(cap) >= 1):
        raise InputError(f"max_iterations must be at least 1, not {cap!r}")


def refuse_newer(stored: object, known: int) -> None:
    """Refuse a file whose format version is past the one this release writes."""
    if isinstance(stored, int) and stored > known:
        raise InputError(
            f"has format {stored}, newer than this release's {known}; upgrade keras-lss"
        )


def summary(error: BaseException) -> str:
    """Any exception, on one short line."""
    return f"{type(error).__name__}: {' '.join(str(error).split()):.300}"


@contextmanager
def users_code(place: object) -> Iterator[None]:
    """Report whatever a user's own part raises as bad input."""
    with located(place):
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"fails when called: {summary(error)}") from None
