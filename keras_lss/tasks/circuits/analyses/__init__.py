"""These analyses now live in `interpret`."""

from keras_lss.interpret import circuits as heads
from keras_lss.interpret import report as layers

__all__ = ["heads", "layers"]
