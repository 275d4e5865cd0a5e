"""Train several recipes and seeds, score them on the same examples, and report.

Only `measuring`, which runs in a run's own process, needs a backend.
"""
