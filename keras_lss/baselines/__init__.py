"""The paper's baselines: models with no latent supervision."""
