"""A comparison as Markdown."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from keras_lss.comparison.results import LEARNED, Result, by_method

_DEPTHS = range(9)


def as_markdown(results: list[Result], sizes: Sequence[int], failures: Mapping[str, str]) -> str:
    methods = by_method(results)
    count, smallest = len(results[0].rows) // len(sizes), min(sizes)
    lines = [
        f"% of {count:,} circuits solved at each size: the mean, then each seed.",
        "",
        *_table(
            ["Method", "Seeds", *(f"N = {n}" for n in sizes), "Parameters", "TFLOP", "Minutes"],
            (
                [
                    _label(method, runs),
                    ", ".join(str(run.entry.recipe.seed) for run in runs),
                    *(_spread([run.solved(nodes) for run in runs]) for nodes in sizes),
                    f"{runs[0].parameters:,}",
                    f"{np.mean([run.flops for run in runs]) / 1e12:.3g}",
                    f"{np.mean([run.seconds for run in runs]) / 60:.1f}",
                ]
                for method, runs in methods.items()
            ),
        ),
        "",
        f"% of nodes right by their depth, at N = {smallest}: the mean over seeds.",
        "",
        *_table(
            ["Method", *map(str, _DEPTHS)],
            (
                [_label(method, runs), *(_at_depth(runs, smallest, depth) for depth in _DEPTHS)]
                for method, runs in methods.items()
            ),
        ),
    ]
    if any(result.undertrained for result in results):
        lines += [
            "",
            f"† Undertrained: a seed gets under {LEARNED:.0%} of the nodes of depth 1 right, "
            "within its training range. Such a row says nothing of what the method can do.",
        ]
    if failures:
        lines += ["", *(f"- Failed: `{name}`: {cause}" for name, cause in failures.items())]
    return "\n".join(lines) + "\n"


def _table(headings: list[str], rows: Iterable[list[str]]) -> list[str]:
    lines = [f"| {' | '.join(cells)} |" for cells in (headings, *rows)]
    return [lines[0], "|---" * len(headings) + "|", *lines[1:]]


def _label(method: str, runs: list[Result]) -> str:
    return f"`{method}`" + (" †" if any(run.undertrained for run in runs) else "")


def _percent(share: float) -> str:
    """Only a clean sweep reads 100."""
    return "100" if share == 1 else f"{min(100 * share, 99.9):.1f}"


def _spread(shares: list[float]) -> str:
    each = f" ({', '.join(map(_percent, shares))})" if len(shares) > 1 else ""
    return _percent(float(np.mean(shares))) + each


def _at_depth(runs: list[Result], nodes: int, depth: int) -> str:
    shares = [s for run in runs if (s := run.right_at_depth(nodes, depth)) is not None]
    return _percent(float(np.mean(shares))) if shares else ""
