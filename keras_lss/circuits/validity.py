"""The rules that every circuit keeps. They are checked on whole arrays, so they cost little."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from keras_lss.errors import InputError


def whole_number(field: str, value: object, low: int, high: int) -> int:
    if not isinstance(value, int | np.integer) or not low <= value <= high:
        raise InputError(f"{field} must be an integer from {low:,} to {high:,}, not {value!r}")
    return int(value)


def distinct_strings(field: str, given: Iterable[str]) -> tuple[str, ...]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError(f"{field} must be a sequence of strings, not {type(given).__name__}")
    strings = tuple(given)
    try:
        "".join(strings)  # The quickest test that all are strings.
    except TypeError:
        other = next(string for string in strings if not isinstance(string, str))
        raise InputError(f"{field} must be strings, and {other!r} is not") from None
    distinct = set(strings)
    if "" in distinct:
        raise InputError(f"{field}[{strings.index('')}] is an empty string")
    if len(distinct) < len(strings):
        raise InputError(f"{field} has {Counter(strings).most_common(1)[0][0]!r} twice")
    return strings


def operator_words(given: Iterable[str]) -> tuple[str, ...]:
    """A table task's words, which must be told apart when read in any case."""
    words = distinct_strings("words", given)
    if not words:
        raise InputError("words is empty; a task has at least one operator")
    if not all(map(str.isidentifier, words)) or len(set(map(str.upper, words))) < len(words):
        raise InputError(f"words must be identifiers that differ in more than case, not {words}")
    return words


def integer_array(field: str, given: ArrayLike, shape: tuple[int, ...] | None) -> NDArray[Any]:
    """`given` with its own integer type. With no `shape`, it has one axis, of the nodes."""
    try:
        array = np.asarray(given)
    except (ValueError, TypeError):
        raise InputError(f"{field} is ragged; fill each row's unused slots with -1") from None
    if shape is None and array.size == 0:
        raise InputError("the circuit is empty: it has no node")
    if array.shape != (shape or (array.size,)):
        expected = list(shape) if shape else "[nodes]"
        raise InputError(f"{field} must have the shape {expected}, not {list(array.shape)}")
    if array.dtype.kind not in "iu":
        raise InputError(f"{field} must hold integers of at most 64 bits, not {array.dtype}")
    return array


def in_range(field: str, array: NDArray[Any], count: int, names: Sequence[str]) -> NDArray[Any]:
    """A read-only int32 copy of `array`, whose entries are -1 (absent) or below `count`."""
    broken = (array < -1) | (array >= count)
    if np.count_nonzero(broken):
        raise InputError(
            f"{_first(broken, names)}: the {field} {array[broken][0]} is outside 0 to {count - 1}"
        )
    copy = array.astype(np.int32, order="C")
    copy.setflags(write=False)
    return copy


def check_slots(
    literals: NDArray[Any], operands: NDArray[Any], operators: NDArray[Any], names: Sequence[str]
) -> None:
    """A node is a literal alone, or operands from the left with an operator between each two."""
    # [slots, nodes], since NumPy is slow on many short rows.
    leaf, used, joined = literals >= 0, (operands >= 0).T.copy(), (operators >= 0).T.copy()
    first, later = used[0], used[1:]
    rules = {
        "has a gap before an operand": later > used[:-1],
        "has both a literal and an operand": leaf & first,
        "has neither a literal nor an operand": ~(leaf | first),
        "lacks the operator before an operand": later > joined,
        "has an operator with no operand after it": joined > later,
    }
    for cause, broken in rules.items():
        if np.count_nonzero(broken):
            raise InputError(f"{_first(broken.T, names)} {cause}")


def _first(broken: NDArray[np.bool_], names: Sequence[str]) -> str:
    node = int(np.nonzero(broken)[0][0])
    return f"node {names[node]!r}" if node < len(names) else f"hidden node {node}"
