"""Prove from a model's weights that it is right on every circuit, or on every graph."""

import time
from dataclasses import asdict, dataclass
from math import isfinite
from pathlib import Path

import numpy as np

from keras_lss.errors import InputError
from keras_lss.runtime.shipped import PROVABLE_MODEL, find_model
from keras_lss.storage import Consent, ModelSource, Opened, read_spec

FORMAT = 1


@dataclass(frozen=True)
class Proof:
    """What `prove` found. The guide to proofs explains the figures.

    Attributes:
        proved: Whether the model is right on every example that `covers` describes.
        covers: Such as "graph with one source".
        reason: Why it is not proved.
        counterexample: The text of an example that `solve` was seen to get wrong.
        rule: With `explain`, pairs of a condition and a value. The first that fits applies.
    """

    proved: bool
    covers: str
    seconds: float
    step_cases: int
    reason: str | None = None
    counterexample: str | None = None
    step_margin: float | None = None
    rule: list[tuple[str, str]] | None = None
    # The rest are for circuits.
    max_nodes: int | None = None
    step_rounding: float | None = None
    float32_step_margin: float | None = None
    float32_difference: float | None = None
    name_pairs: int | None = None  # Those that are covered, by the bound or by their scores.
    lookup_margin: float | None = None
    lookup_rounding: float | None = None

    def as_dict(self) -> dict[str, object]:
        """Without what does not apply, or is not a number that JSON can hold."""
        known = {key: value for key, value in asdict(self).items() if value is not None}
        plain = {k: v for k, v in known.items() if not isinstance(v, float) or isfinite(v)}
        return plain | {"format": FORMAT}


def prove(
    model: ModelSource = PROVABLE_MODEL,
    *,
    max_nodes: int | None = None,
    explain: bool = False,
    allow_import: Consent = None,
) -> Proof:
    """Prove from its weights that a model solves every circuit, or every graph.

    Args:
        model: A model, a shipped model's name, a run folder or a .keras file.
        max_nodes: For circuits, the largest size to cover. By default, all the model's names.
        explain: For graphs, also find the rule that the weights follow.
        allow_import: The import path of a task of your own, as for `load`.

    Raises:
        InputError: If the model is of a kind that cannot be judged.

    Examples:

    ```python
    assert keras_lss.prove("bfs").proved
    ```
    """
    # A model with a user's parts is refused for its kind, and not for want of consent.
    spec = read_spec(find_model(model)) if isinstance(model, str | Path) else Opened(model).spec
    sizes = spec.architecture
    if not sizes.supports_incremental_solve or sizes.block not in ("lookup", "graph"):
        raise InputError(
            'prove needs model.block = "lookup" or "graph", with the argmax anchor and stopping at '
            f"a fixed point, as in the recipes provable and bfs; this model has {sizes.summary}"
        )
    opened, of_graphs = Opened(model, allow_import), sizes.block == "graph"
    if of_graphs:
        if max_nodes is not None:
            raise InputError("max_nodes is for circuits; a proof for graphs covers every size")
        if not (hasattr(spec.task, "invariant") and hasattr(spec.task, "ranked_by")):
            raise InputError(
                "this model's task has no invariant, so there is nothing to prove; give it "
                "ranked_by, right_answer and invariant, as the example even_distance does"
            )
    elif explain:
        raise InputError("explain is for graphs; a proved model of circuits follows its tables")
    elif max_nodes is not None and not 4 <= max_nodes <= sizes.name_capacity:
        raise InputError(f"max_nodes is from 4 to the model's {sizes.name_capacity:,} names")
    solver = opened.latent("prove")
    if not solver.is_as_built:
        raise InputError("prove cannot judge a model whose parts were replaced after it was built")
    from keras_lss.proof import circuits, graphs

    began = time.monotonic()
    with np.errstate(all="ignore"):
        if of_graphs:
            found = graphs.prove(solver, explain)
        else:
            found = circuits.prove(solver, max_nodes or sizes.name_capacity)
    return Proof(not found.get("reason"), seconds=round(time.monotonic() - began, 1), **found)
