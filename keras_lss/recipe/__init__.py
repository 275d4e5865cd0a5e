"""Recipes: typed settings, read from TOML. Only `building` needs a backend."""
