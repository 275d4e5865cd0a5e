"""The models, and their file. `spec` and `model_file` need no backend."""
