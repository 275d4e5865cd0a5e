"""Limits that the command line's options share with the library. It imports nothing."""

MAX_NODES = 2**22  # What the longest name code can tell apart.
DEFAULT_MAX_NODES = 65_536  # For reading a circuit where no model sets the limit.
MAX_MODULUS = 1_000
MAX_CELLS = 2**25  # The positions of a sequence, a grid or a graph.
