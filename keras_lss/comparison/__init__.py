"""Train several recipes and seeds, score them on the same circuits, and report. No backend."""
