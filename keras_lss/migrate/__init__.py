"""All knowledge of earlier stored formats, and the layers that only they use."""
