"""All that the analyses know of a model's block and factors. The other modules ask here."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from keras_lss.layers.anchors import SymbolAnchor
from keras_lss.model import LatentSolver
from keras_lss.recipe.models import LookupModel
from keras_lss.rollout import Rollout
from keras_lss.tasks.base import ABSENT, Batch, Ints
from keras_lss.tasks.circuits.circuit import Circuit
from keras_lss.tasks.circuits.network import Network
from keras_lss.tasks.circuits.tokens import equation_tokens


def require_open(model: LatentSolver) -> None:
    """Refuse a model whose heads and MLPs are unknown."""
    model.block.refuse_if_closed()


def per_layer(model: LatentSolver, kind: str) -> list[str]:
    """The activations of one kind, such as `heads`, of each attention layer."""
    return [f"{kind}_{layer}" for layer in range(model.block.attention_layers)]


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
    return model.block.stream_names


def has_sink(model: LatentSolver) -> bool:
    return model.block.has_sink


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


def defined_at(model: LatentSolver, inputs: Batch) -> np.ndarray:
    """The token that defines each node of the batch's first circuit."""
    return equation_tokens(inputs, model.embedding.vocabulary)[1][0]


def state_mask(rollout: Rollout) -> np.ndarray:
    """[batch, *positions of the state]: false for padding."""
    if not rollout.model.factors:
        return rollout.present
    return equation_tokens(rollout.inputs, rollout.model.embedding.vocabulary)[0] > 0


def lookup_step(model: LatentSolver, circuit: Circuit) -> Callable[[Ints], np.ndarray] | None:
    """For a lookup model, a function from the values to the next logits, as `solve` computes them.

    The attention runs once, and a node is computed again only when what it found has changed.
    """
    if not (isinstance(model.spec.architecture, LookupModel) and model.supports_incremental_solve):
        return None
    if not model.is_as_built:
        return None
    network, nodes = Network.of(model), len(circuit)
    sources = network.lookup(nodes).find(circuit.operands)
    last: Any = np.full(sources.shape, ABSENT - 1)
    logits = np.zeros((nodes, model.empty + 1))

    def step(values: Ints) -> np.ndarray:
        found = np.append(values, ABSENT)[sources]
        stale, last[:] = (found != last).any(axis=1), found
        logits[stale] = network.logits(np.c_[circuit.literals, circuit.operators, found][stale])
        return logits

    return step
