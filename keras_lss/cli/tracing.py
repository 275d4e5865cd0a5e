"""`trace` now lives in `inside`."""

from keras_lss.cli.inside import trace

__all__ = ["trace"]
