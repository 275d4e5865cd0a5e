"""Circuits as a network reads them: name codes, tokens and input arrays. No backend."""
