"""Padding, and how long an answer is, worked out from a user's examples."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_lss.core.task import ABSENT, Ints
from keras_lss.errors import InputError, refusing

# As a model stores it: [a, b, c] for the length (a · n + b) // c, at the input's length n; or
# the answer's length for each n at which the examples agree on one.
Rule = list[int] | dict[str, int]

SAME = [1, 0, 1]


def symbols_of(name: str, given: Any, axes: tuple[str, ...], limit: int) -> Ints:
    """`given` as an array with these axes, of whole numbers from −1 and under `limit`."""
    with refusing(f"{name} is ragged: its rows differ in length", ValueError):
        array = np.asarray(given)
    if array.ndim != len(axes) or not array.size:
        raise InputError(f"{name} should be [{', '.join(axes)}], not of shape {array.shape}")
    if array.dtype.kind not in "biu":
        advice = "; if they are whole, use .astype(int)" * (array.dtype.kind == "f")
        raise InputError(f"{name} must hold integers, not {array.dtype} values{advice}")
    if array.min() < ABSENT or array.max() >= limit:
        place = np.argwhere((array < ABSENT) | (array >= limit))[0]
        raise InputError(
            f"{name}{place.tolist()} is {array[*place]}, out of the range 0 to {limit - 1}"
        )
    return array.astype(np.int32, copy=False)


def unpadded(x: Ints) -> tuple[slice, ...]:
    """The part of one input that is no padding, which may stand before it or after it."""
    if x.min() != ABSENT:
        return tuple(slice(0, side) for side in x.shape)
    if x.max() == ABSENT:
        raise InputError("x is all padding")
    box = tuple(slice(axis.min(), axis.max() + 1) for axis in np.nonzero(x != ABSENT))
    for hole in np.argwhere(x[box] == ABSENT)[:1] + [side.start for side in box]:
        raise InputError(f"x{hole.tolist()} is -1, which is padding, but symbols stand around it")
    return box


def require_scored(y: Ints) -> None:
    """Any answer at all would be right for an example of which nothing is scored."""
    if (y == ABSENT).all():
        raise InputError(
            "no answer is scored, since -1 in y means 'not scored'; "
            "labels count from 0, so write labels of -1 and 1 as 0 and 1"
        )


def scored_length(y: Ints) -> int:
    return int(np.flatnonzero(y != ABSENT).max(initial=0)) + 1


def length_by(rule: Rule, length: Any) -> Any:
    if isinstance(rule, dict):
        return rule.get(str(length))
    times, plus, over = rule
    return (times * length + plus) // over


def fitted_rule(inputs: Sequence[int], answers: Sequence[int]) -> Rule:
    """Two lengths settle a constant, and three a line. Fewer would be a guess, but for a label."""
    pairs = np.unique([inputs, answers], axis=1)
    lengths, counts = np.unique_counts(pairs[0])
    n, m = pairs
    if (n == m).all():
        return SAME
    if (len(lengths) > 1 or m[0] == 1) and (m == m[0]).all():
        return [0, int(m[0]), 1]
    for over in (1, 2) if len(n) == len(lengths) > 2 else ():
        times = round(over * (m[-1] - m[0]) / (n[-1] - n[0]))
        plus = over * m[0] - times * n[0] + np.arange(over)
        fitting = [[times, int(b), over] for b in plus if ((times * n + b) // over == m).all()]
        if times > 0 and len(fitting) == 1:
            return fitting[0]
    agreed = np.isin(n, lengths[counts == 1])
    return {str(length): answer for length, answer in pairs[:, agreed].T.tolist()}


def rule_for_padded(inputs: Sequence[int], y: Ints) -> Rule:
    """In a padded `y`, a last −1 is padding or an unscored slot, which a model must not be told of.

    So an answer is taken to be as long as the longest for inputs of its length, or else to exceed
    its input as the array does.
    """
    n, scored = np.array(inputs), np.array([scored_length(row) for row in y])
    longest = np.zeros(n.max() + 1, int)
    np.maximum.at(longest, n, scored)
    if isinstance(rule := fitted_rule(inputs, longest[n].tolist()), list):
        return rule
    plus = y.shape[1] - int(n.max())
    if plus >= 0 and len({*inputs}) > 2 and (scored <= n + plus).all():
        return [1, plus, 1]
    return fitted_rule(inputs, longest[n].tolist())
