"""Latent-space supervision for Keras 3.

    import keras_lss
    keras_lss.load("ds_ec").solve("a = 3; b = a * a").values  # {'a': 3, 'b': 9}

The public API is the `__all__` of this module and of `circuits`, `layers`, `losses` and
`interpret`. Names load on first use, so importing the package imports no backend.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keras_lss import circuits, interpret, layers, losses
    from keras_lss.errors import InputError, RunError
    from keras_lss.models.latent_solver import LatentSolver
    from keras_lss.models.solver import Solver
    from keras_lss.models.solving import Solution
    from keras_lss.models.storage import load

__all__ = [
    "InputError",
    "LatentSolver",
    "RunError",
    "Solution",
    "Solver",
    "circuits",
    "interpret",
    "layers",
    "load",
    "losses",
]
__version__ = "0.1.0"

_HOMES = {
    "InputError": "errors",
    "LatentSolver": "models.latent_solver",
    "RunError": "errors",
    "Solution": "models.solving",
    "Solver": "models.solver",
    "load": "models.storage",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
