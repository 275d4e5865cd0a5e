"""Solving: stopping rules, the loop, and batching. Nothing here knows a right answer."""
