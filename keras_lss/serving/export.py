"""The export is in `keras_lss.export`."""

from keras_lss.export import export

__all__ = ["export"]
