"""Latent-space supervision for Keras 3.

    import keras_lss
    keras_lss.load("ds_ec").solve("a = 3; b = a * a").values  # {'a': 3, 'b': 9}

The public API is the `__all__` of this module and of `circuits`, `layers`, `losses`, `parts`
and `interpret`. Names load on first use, so importing the package imports no backend.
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
from typing import TYPE_CHECKING

import lazy_loader
import wrapt

if TYPE_CHECKING:
    from keras_lss import circuits, layers, losses, parts
    from keras_lss.cli.inside import interpret
    from keras_lss.comparison import compare
    from keras_lss.comparison.report import Comparison
    from keras_lss.comparison.studies import reproduce
    from keras_lss.errors import InputError, RunError
    from keras_lss.model import LatentSolver
    from keras_lss.proof import Proof, prove
    from keras_lss.scoring import Score, score
    from keras_lss.simulation import Simulation, simulate, simulate_many
    from keras_lss.solver import Solver
    from keras_lss.storage import load
    from keras_lss.tasks.arrays import ArrayTask
    from keras_lss.tasks.base import Solution
    from keras_lss.tasks.graphs.task import GraphTask
    from keras_lss.tasks.text import TextTask
    from keras_lss.training.api import Run, train, training_batches
    from keras_lss.unroll import Unroll

__all__ = [
    "ArrayTask",
    "Comparison",
    "GraphTask",
    "InputError",
    "LatentSolver",
    "Proof",
    "Run",
    "RunError",
    "Score",
    "Simulation",
    "Solution",
    "Solver",
    "TextTask",
    "Unroll",
    "circuits",
    "compare",
    "interpret",
    "layers",
    "load",
    "losses",
    "parts",
    "prove",
    "reproduce",
    "score",
    "simulate",
    "simulate_many",
    "train",
    "training_batches",
]
__version__ = "0.5.0"

__getattr__, __dir__, _ = lazy_loader.attach(
    __name__,
    ["circuits", "interpret", "layers", "losses", "parts"],
    {
        "comparison": ["compare"],
        "comparison.studies": ["reproduce"],
        "simulation": ["Simulation", "simulate", "simulate_many"],
        "training.api": ["Run", "train", "training_batches"],
        "unroll": ["Unroll"],
        "comparison.report": ["Comparison"],
        "proof": ["Proof", "prove"],
        "model": ["LatentSolver"],
        "solver": ["Solver"],
        "tasks.base": ["Solution"],
        "storage": ["load"],
        "errors": ["InputError", "RunError"],
        "scoring": ["Score", "score"],
        "tasks.arrays": ["ArrayTask"],
        "tasks.graphs.task": ["GraphTask"],
        "tasks.text": ["TextTask"],
    },
)

if "KERAS_BACKEND" not in os.environ and not find_spec("tensorflow"):
    os.environ["KERAS_BACKEND"] = "jax"  # Keras's own default would fail to import.


def _register_models(keras: ModuleType) -> None:
    """Let `keras.saving.load_model` find our models, without importing them before it does."""
    modules = {"LatentSolver": "model", "ChainOfThoughtSolver": "baselines.chain_of_thought"}
    modules |= dict.fromkeys(("EndToEndSolver", "FixedDepthSolver"), "baselines.one_pass")
    for name, module in modules.items():
        path = f"{__name__}.{module}.{name}"
        stand_in = SimpleNamespace(
            from_config=lambda config, path=path: resolve_name(path).from_config(config)
        )
        keras.saving.get_custom_objects().setdefault(f"{__name__}>{name}", stand_in)


wrapt.register_post_import_hook(_register_models, "keras")
