"""The authors' percentages of circuits solved, on ADD alone, with the true depth + 2 iterations.

From github.com/Awni00/awni00.github.io, commit 6e7d223, in
src/data/figures/algorithmic-generalization-transformer-architectures/: the means of five seeds
in method-ood-comparison.csv.
"""

import re
from typing import NamedTuple

SIZES = (8, 16, 24, 32, 40, 48, 56, 64, 96, 128)
TRAINED_SIZE = 32


class Method(NamedTuple):
    title: str
    colour: str
    means: tuple[float, ...] = ()


METHODS = {
    "feedforward": Method("Feed-forward", "#7a7f87", (100, 86.4, 43.9, 12.2, 2.0, 0.1, 0, 0, 0, 0)),
    "recurrent": Method("Recurrent", "#8c564b", (100, 82.9, 36.7, 10.2, 1.5, 0, 0, 0, 0, 0)),
    "cot": Method(
        "Chain of thought", "#d98200", (100, 100, 99.9, 99.9, 99.7, 91.4, 40.9, 1.6, 0, 0)
    ),
    "continuous": Method(
        "Continuous LSS", "#009468", (99.8, 98.7, 97.7, 94.0, 87.2, 79.0, 70.8, 62.2, 39.2, 28.6)
    ),
    "self_scheduled": Method(
        "Self-Scheduled LSS",
        "#b65a9c",
        (99.3, 96.7, 94.5, 92.5, 90.7, 89.1, 87.9, 85.3, 77.0, 69.3),
    ),
    "ds": Method(
        "Discrete LSS", "#3a9bd9", (100, 99.8, 99.6, 99.4, 99.2, 99.0, 98.7, 98.2, 96.8, 94.1)
    ),
    # The authors' self-correction trains on the model's own states, and injects no fault.
    "ds_own": Method(
        "Discrete LSS + EC", "#2b3f9e", (100, 100, 100, 99.9, 99.9, 99.9, 99.8, 99.8, 99.6, 99.6)
    ),
    "ds_ec": Method("Discrete LSS + injected faults", "#c8361b"),
}


def method(name: str) -> Method | None:
    """For a recipe's name, such as `ds`, `ladder-ds`, `tokens-ds` or `paper-ds`."""
    name = {"paper-ds_ec": "ds_own"}.get(name, name)  # That recipe has the paper's name for it.
    return METHODS.get(re.sub("^(ladder|tokens|paper)-", "", name))
