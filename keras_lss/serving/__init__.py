"""Export to a SavedModel. Needs the TensorFlow backend, whichever one trained the model."""
