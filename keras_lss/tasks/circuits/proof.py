"""Moved to `keras_lss.proof`."""

from keras_lss.proof import Proof

__all__ = ["Proof"]
