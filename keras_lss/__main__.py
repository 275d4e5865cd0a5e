"""`python -m keras_lss`."""

from keras_lss.cli import main

main()
