"""`python -m keras_lss`. Like `keras-lss`, it imports nothing from the working folder."""

import sys
from pathlib import Path

if sys.path[0] == str(Path.cwd()) != str(Path(__file__).parents[1]) and not sys.flags.safe_path:
    del sys.path[0]

from keras_lss.cli import main

main()
