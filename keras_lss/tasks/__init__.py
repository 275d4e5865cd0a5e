"""Tasks: which circuits are drawn, and what is right. No backend, and no part of a network."""
