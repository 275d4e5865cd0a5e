"""Start a run from the weights of a model that fits."""

from keras_lss.errors import InputError, located
from keras_lss.models.solver import Solver
from keras_lss.models.storage import load


def take_weights(solver: Solver, source: str) -> None:
    """Anchors, stopping rules and operators may differ. The weights' names and shapes may not."""
    with located(f"--init {source}"):
        other = load(source, allow_import=solver.spec.architecture.imports)
        ours, theirs = ([(w.name, tuple(w.shape)) for w in m.weights] for m in (solver, other))
        if ours != theirs or type(other) is not type(solver) or _split_otherwise(solver, other):
            before, after = other.spec.config(), solver.spec.config()
            changes = [
                f"{key}: {before.get(key)!s:.40} -> {after.get(key)!s:.40}"
                for key in before | after
                if before.get(key) != after.get(key)
            ]
            raise InputError(f"its weights do not fit the recipe's model ({'; '.join(changes)})")
        solver.set_weights(other.get_weights())


def _split_otherwise(solver: Solver, other: Solver) -> bool:
    """Matrices of one shape may still be cut into different heads."""
    return solver.spec.num_heads != other.spec.num_heads
