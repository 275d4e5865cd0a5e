"""The export is in `keras_lss.export`."""
