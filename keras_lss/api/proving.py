"""Moved to `keras_lss.proof`."""

from keras_lss.proof import prove

__all__ = ["prove"]
