"""`prove`."""

from pathlib import Path
from typing import TYPE_CHECKING

from keras_lss.errors import InputError
from keras_lss.opening import ModelSource, Opened
from keras_lss.runtime.shipped import PROVABLE_MODEL, find_model
from keras_lss.spec import read_spec

if TYPE_CHECKING:
    from keras_lss.tasks.circuits.proof import Proof


def prove(model: ModelSource = PROVABLE_MODEL, *, max_nodes: int | None = None) -> "Proof":
    """Prove from its weights that `model` solves every circuit of up to `max_nodes` nodes.

    By default that is all its names.
    """
    # A model with a user's parts is refused for its kind, and not for want of consent.
    spec = read_spec(find_model(model)) if isinstance(model, str | Path) else Opened(model).spec
    if not spec.architecture.supports_incremental_solve:
        raise InputError(
            'prove needs model.block = "lookup", with the argmax anchor and stopping at a fixed '
            f"point, as in the recipe provable; this model has {spec.architecture.summary}"
        )
    if max_nodes is not None and not 4 <= max_nodes <= spec.architecture.name_capacity:
        raise InputError(
            f"max_nodes is from 4 to the model's {spec.architecture.name_capacity:,} names"
        )
    solver = Opened(model).latent("prove")
    from keras_lss.tasks.circuits import proof

    if not solver.is_as_built:
        raise InputError("prove cannot judge a model whose parts were replaced after it was built")
    return proof.prove(solver, max_nodes or spec.architecture.name_capacity)
