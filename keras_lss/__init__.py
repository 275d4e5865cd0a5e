"""Latent-space supervision for Keras 3.

    import keras_lss
    keras_lss.load("ds_ec").solve("a = 3; b = a * a").values  # {'a': 3, 'b': 9}

The public API is the `__all__` of this module and of `circuits`, `layers`, `losses`, `parts`
and `interpret`. Names load on first use, so importing the package imports no backend.
"""

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from keras_lss import circuits, interpret, layers, losses, parts
    from keras_lss.api.comparing import compare, reproduce
    from keras_lss.api.proving import prove
    from keras_lss.api.scoring import score
    from keras_lss.api.simulating import Simulation, simulate, simulate_many
    from keras_lss.api.training import Run, train
    from keras_lss.comparison.results import Comparison
    from keras_lss.core.latent_solver import LatentSolver
    from keras_lss.core.model import Solver
    from keras_lss.core.storage import load
    from keras_lss.core.task import Solution
    from keras_lss.errors import InputError, RunError
    from keras_lss.scoring.scores import Score
    from keras_lss.tasks.arrays import ArrayTask
    from keras_lss.tasks.circuits.proof import Proof
    from keras_lss.tasks.graphs.given import GraphTask
    from keras_lss.tasks.text import TextTask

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
]
__version__ = "0.3.0"

__getattr__, __dir__, _ = lazy_loader.attach(
    __name__,
    ["circuits", "interpret", "layers", "losses", "parts"],
    {
        "api.comparing": ["compare", "reproduce"],
        "api.proving": ["prove"],
        "api.scoring": ["score"],
        "api.simulating": ["Simulation", "simulate", "simulate_many"],
        "api.training": ["Run", "train"],
        "comparison.results": ["Comparison"],
        "tasks.circuits.proof": ["Proof"],
        "core.latent_solver": ["LatentSolver"],
        "core.model": ["Solver"],
        "core.task": ["Solution"],
        "core.storage": ["load"],
        "errors": ["InputError", "RunError"],
        "scoring.scores": ["Score"],
        "tasks.arrays": ["ArrayTask"],
        "tasks.graphs.given": ["GraphTask"],
        "tasks.text": ["TextTask"],
    },
)

if "KERAS_BACKEND" not in os.environ and not find_spec("tensorflow"):
    os.environ["KERAS_BACKEND"] = "jax"  # Keras's own default would fail to import.
