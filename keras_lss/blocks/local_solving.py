"""Moved to `core/following.py`."""

from keras_lss.core.following import solve_locally

__all__ = ["solve_locally"]
