"""Train several recipes and seeds, score them on the same examples, and report."""
