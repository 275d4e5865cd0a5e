"""Measuring a model against the exact answers."""
