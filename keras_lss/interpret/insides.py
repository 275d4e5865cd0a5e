"""All that the analyses know of a model's block and factors. The other modules ask here."""

from collections.abc import Iterator, Sequence

import numpy as np

from keras_lss.errors import InputError
from keras_lss.layers.anchors import SymbolAnchor
from keras_lss.model import LatentSolver
from keras_lss.recipe.models import LookupModel
from keras_lss.rollout import Rollout, Step
from keras_lss.tasks.base import ABSENT
from keras_lss.tasks.circuits.network import Network
from keras_lss.tasks.circuits.tokens import equation_tokens


def require_latent(model: LatentSolver, action: str) -> None:
    if not model.spec:
        raise InputError(f"{action} needs a model that has a task; give LatentSolver task=…")
    model.spec.refuse_baseline(action)


def require_open(model: LatentSolver) -> None:
    """Refuse a model whose heads and MLPs are unknown."""
    if not hasattr(model.block, "head_maps"):
        raise InputError(f"the heads and MLPs inside {model.spec.block} cannot be inspected")


def per_layer(model: LatentSolver, kind: str) -> list[str]:
    """The activations of one kind, such as `heads`, of each attention layer."""
    return [f"{kind}_{layer}" for layer in range(getattr(model.block, "attention_layers", 0))]


def all_heads(model: LatentSolver) -> list[tuple[int, int]]:
    """Each head's layer, and its place there. Heads are numbered on through the layers."""
    counts = [layer.num_heads for layer in getattr(model.block, "attentions", ())]
    if not counts:
        require_open(model)
    counts = counts or [len(head_maps(model))]
    return [(layer, head) for layer, count in enumerate(counts) for head in range(count)]


def head_maps(model: LatentSolver) -> list[np.ndarray]:
    return model.block.head_maps()


def stream_names(model: LatentSolver) -> list[str]:
    return [name for name in model.activation_names if name.startswith("after_")]


def has_sink(model: LatentSolver) -> bool:
    return getattr(model.block, "has_sink", False)


def makes_up_symbols(model: LatentSolver) -> bool:
    return isinstance(model.anchor, SymbolAnchor)


def reads_tokens(model: LatentSolver) -> bool:
    return model.spec.architecture.positions_a_node > 1


def has_factors(model: LatentSolver) -> bool:
    return bool(model.factors)


def factor_tables(model: LatentSolver) -> dict[str, Sequence[np.ndarray]]:
    """For each factor, the embeddings [classes, hidden_dim] that a head can read."""
    if model.factors:
        return {name: [table] for name, table in model.anchor.embeddings().items()}
    tables = [[model.anchor.table.numpy()], *model.embedding.factor_tables()]
    return dict(zip(("value", "literal", "operators", "name"), tables, strict=True))


def by_node(rollout: Rollout, activation: np.ndarray) -> np.ndarray:
    """A residual stream, or attention weights, with one position for each node."""
    if reads_tokens(rollout.model):
        return rollout.model.embedding.by_node(rollout.inputs, activation)
    return activation


def defined_at(rollout: Rollout) -> np.ndarray:
    """The token that defines each node of the first circuit."""
    return equation_tokens(rollout.inputs, rollout.model.embedding.vocabulary)[1][0]


def state_mask(rollout: Rollout) -> np.ndarray:
    """[batch, *positions of the state]: false for padding."""
    if not rollout.model.factors:
        return rollout.present
    return equation_tokens(rollout.inputs, rollout.model.embedding.vocabulary)[0] > 0


def solves_by_lookup(model: LatentSolver) -> bool:
    is_lookup = isinstance(model.spec.architecture, LookupModel)
    return is_lookup and model.supports_incremental_solve and model.is_as_built


def lookup_steps(rollout: Rollout, most: int) -> Iterator[Step]:
    """As `rollout.steps` for one circuit, with its logits, by the formulas that `solve` uses.

    The attention runs once, and a node is computed again only when what it found has changed.
    """
    network, inputs = Network.of(rollout.model), rollout.inputs
    equations = np.c_[inputs["literals"][0], inputs["operators"][0]]
    sources = network.lookup(len(equations)).find(inputs["operand_names"][0])
    logits, found = np.zeros((1, len(equations), network.empty + 1)), np.array(ABSENT - 1)
    for number in range(1, most + 1):
        before, found_before = rollout.values, found
        found = np.append(before, ABSENT)[sources]
        stale = (found != found_before).any(axis=1)
        logits[0, stale] = network.logits(np.c_[equations, found][stale])
        rollout.overwrite(logits.argmax(axis=-1))
        yield Step(number, (rollout.values == before).all(axis=1), {"logits": logits})
