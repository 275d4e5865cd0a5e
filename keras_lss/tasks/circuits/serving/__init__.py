"""The signatures of an exported circuit model."""
