"""Prove a model right for every circuit. docs/proof.md gives the statement and the argument."""
