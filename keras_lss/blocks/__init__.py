"""Blocks: how a latent model reads an example, and what one iteration does with it."""
