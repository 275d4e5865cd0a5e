"""The two kinds of failure that the command line reports without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A circuit, recipe, model file or argument that the user has to correct."""


class RunError(RuntimeError):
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
