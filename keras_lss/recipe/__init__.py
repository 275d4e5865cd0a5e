"""Recipes: typed settings, read from TOML. No backend."""

from keras_lss.recipe.loading import load_recipe
from keras_lss.recipe.settings import Recipe

__all__ = ["Recipe", "load_recipe"]
