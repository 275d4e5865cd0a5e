"""The latent solver, its solving loop and its file. `spec` alone needs no backend."""
