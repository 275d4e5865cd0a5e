"""What each attention head is needed for."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from keras_lss.errors import InputError
from keras_lss.interpret.activations import ablate, run_with_hooks
from keras_lss.interpret.dynamics import batches_of
from keras_lss.model import LatentSolver


def all_heads(model: LatentSolver) -> list[tuple[int, int]]:
    """Each head's layer, and its place there. Heads count on across layers."""
    counts = [layer.num_heads for layer in getattr(model.block, "attentions", ())]
    if not counts:
        model.block.refuse_if_closed()
    counts = counts or [len(model.block.head_maps())]
    return [(layer, head) for layer, count in enumerate(counts) for head in range(count)]


def solved_without_each_head(model: LatentSolver, examples: Iterable[Any]) -> np.ndarray:
    """[1 + heads]: the share solved by the whole model, and then with each head off."""
    batches, shares = list(batches_of(model, examples, "head ablation")), []
    if not batches:
        raise InputError("head ablation needs at least one example")
    for off in [[], *([pair] for pair in all_heads(model))]:
        hooks = [(f"heads_{layer}", ablate((slice(None), head))) for layer, head in off]
        found = (zip(batch, run_with_hooks(model, batch, hooks), strict=True) for batch in batches)
        shares.append(np.mean([model.task.mark(*pair).solved for each in found for pair in each]))
    return np.array(shares)
