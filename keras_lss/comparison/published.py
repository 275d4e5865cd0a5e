"""The authors' percentages of circuits solved: means of five seeds, trained on ADD alone.

From the result tables of github.com/Awni00/algorithmic-generalization-transformer-architectures,
commit 52dd950. Their evaluator runs for the true depth plus 2.
"""

_SIZES = (32, 40, 48, 64, 96, 128, 256)
_MEANS = {
    "feedforward": (12.2, 2.0, 0.1, 0, 0, 0),
    "recurrent": (10.2, 1.5, 0, 0, 0, 0),
    "cot": (99.9, 99.7, 91.4, 1.6, 0, 0),
    "continuous": (94.0, 87.2, 79.0, 62.2, 39.2, 28.6),
    "self_scheduled": (92.5, 90.7, 89.1, 85.3, 77.0, 69.3),
    "ds": (99.4, 99.2, 99.0, 98.2, 96.8, 94.1),
    "ds_ec": (99.9, 99.9, 99.9, 99.8, 99.6, 99.6, 80.9),
}


def published(method: str) -> dict[int, float]:
    """By size; empty for a method that the paper does not have."""
    return dict(zip(_SIZES, _MEANS.get(method.removeprefix("paper-"), ()), strict=False))
