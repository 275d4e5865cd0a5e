"""Latent-space supervision for Keras 3.

    import keras_lss
    keras_lss.load("ds_ec").solve("a = 3; b = a * a").values  # {'a': 3, 'b': 9}

`__init__.pyi` lists the public names. Each loads on first use, so importing the package imports no
backend.
"""

import os
import sys

# `python -m keras_lss` puts the working folder first, where a random.py would shadow Python's own.
if sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)] == __name__ and not sys.flags.safe_path:
    is_checkout = __path__[0] == sys.path[0] + os.sep + __name__
    if not is_checkout:
        del sys.path[0]

from importlib.util import find_spec
from pkgutil import resolve_name
from types import ModuleType, SimpleNamespace

import lazy_loader
import wrapt

__version__ = "0.4.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

if "KERAS_BACKEND" not in os.environ and not find_spec("tensorflow"):
    os.environ["KERAS_BACKEND"] = "jax"  # Keras's own default would fail to import.


def _register_models(keras: ModuleType) -> None:
    """Let `keras.saving.load_model` find our models, without importing them before it does."""
    modules = {"LatentSolver": "model", "ChainOfThoughtSolver": "baselines.chain_of_thought"}
    modules |= {"EndToEndSolver": "baselines.one_pass", "FixedDepthSolver": "migrate.fixed_depth"}
    for name, module in modules.items():
        path = f"{__name__}.{module}.{name}"
        stand_in = SimpleNamespace(
            from_config=lambda config, path=path: resolve_name(path).from_config(config)
        )
        keras.saving.get_custom_objects().setdefault(f"{__name__}>{name}", stand_in)


wrapt.register_post_import_hook(_register_models, "keras")
