"""Limits that the command line's options share with the library. It imports nothing."""

# The most that the parser gets through in under a second, so that refusal is always quick.
MAX_NODES = 20_000
MAX_MODULUS = 1_000
