"""The four mechanisms, and the model and loop that they make up. It knows no task."""
