"""Moved to `keras_lss.proof.circuits`."""

from keras_lss.proof.circuits import verify

__all__ = ["verify"]
