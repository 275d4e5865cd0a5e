"""Train several recipes and seeds, score them on the same circuits, and report.

Only `measuring`, which runs in the workers, needs a backend.
"""
