"""Its readers are in `files.py`."""

from keras_lss.tasks.files import open_array, read_split

__all__ = ["open_array", "read_split"]
