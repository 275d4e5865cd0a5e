"""An index outside its table must never pass as zeros."""

from keras import ops

from keras_lss.backend import Tensor
from keras_lss.backend.operations import known_values
from keras_lss.errors import InputError


def nan_outside(indices: Tensor, low: int, high: int, what: str, dtype: str) -> Tensor:
    """0 where low ≤ index ≤ high, to be added to a result.

    Elsewhere it raises `InputError` if the indices are known. Compiled code cannot raise,
    and gets NaN.
    """
    known = known_values(indices)
    if known is not None and (outside := known[(known < low) | (known > high)]).size:
        raise InputError(f"{what} must be from {low} to {high:,}, not {outside[0]:,}")
    return ops.cast(ops.where((indices < low) | (indices > high), float("nan"), 0.0), dtype)
