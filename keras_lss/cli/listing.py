"""`list`."""

import json

from keras_lss.cli import options
from keras_lss.runtime.shipped import description, shipped_models, shipped_recipes


def list_shipped(as_json: options.Json = False) -> None:
    """Show the shipped recipes, and which of them come with a trained model."""
    recipes, models = shipped_recipes(), shipped_models()
    width = max(map(len, recipes)) + 2
    if not as_json:
        print(f"{'recipe':<{width}}model  about")
    for name, path in recipes.items():
        if as_json:
            print(json.dumps({"name": name, "model": name in models, "about": description(path)}))
        else:
            print(f"{name:<{width}}{'yes' if name in models else '':<7}{description(path)}")
