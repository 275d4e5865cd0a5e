"""A comparison as Markdown."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

import numpy as np

from keras_lss.circuits.circuit import describe_task
from keras_lss.comparison.results import LEARNED, Result, by_method, sizes_of
from keras_lss.runtime.escaping import markdown_text

_DEPTHS = range(9)


def as_markdown(results: list[Result], failures: Mapping[str, str], depth_size: int) -> str:
    """`depth_size` is the size at which nodes are scored by their depth."""
    methods, sizes = by_method(results), sizes_of(results)
    lines = [
        _caption(results),
        "",
        *table(
            ["Method", "Seeds", *(f"N = {n}" for n in sizes), "Parameters", "TFLOP", "Minutes"],
            (
                [
                    label(runs),
                    ", ".join(str(run.seed) for run in runs),
                    *(solved_cell(runs, nodes) for nodes in sizes),
                    f"{runs[0].parameters:,}",
                    f"{np.mean([run.flops for run in runs]) / 1e12:.3g}",
                    f"{np.mean([run.seconds for run in runs]) / 60:.1f}",
                ]
                for runs in methods.values()
            ),
        ),
        "",
        f"% of nodes right by their depth, at N = {depth_size}: the mean over seeds.",
        "",
        *table(
            ["Method", *map(str, _DEPTHS)],
            (
                [label(runs), *(_at_depth(runs, depth_size, depth) for depth in _DEPTHS)]
                for runs in methods.values()
            ),
        ),
    ]
    if any(result.undertrained for result in results):
        lines += [
            "",
            f"† Undertrained: a seed gets under {LEARNED:.0%} of the nodes of depth 1 right, "
            "within its training range. Such a row says nothing of what the method can do.",
        ]
    if len({_task(runs) for runs in methods.values()}) > 1:
        lines += ["", "The tasks differ, so each method was scored on circuits of its own:", ""]
        lines += [f"- {_text(method)}: {_task(runs)[0]}" for method, runs in methods.items()]
    if failures:
        causes = ((_text(name), markdown_text(cause)) for name, cause in failures.items())
        lines += ["", *(f"- Failed: {name}: {cause}" for name, cause in causes)]
    return "\n".join(lines) + "\n"


def table(headings: list[str], rows: Iterable[list[str]]) -> list[str]:
    lines = [f"| {' | '.join(cells)} |" for cells in (headings, *rows)]
    return [lines[0], "|---" * len(headings) + "|", *lines[1:]]


def label(runs: Sequence[Result]) -> str:
    return _text(runs[0].method) + (" †" if any(run.undertrained for run in runs) else "")


def solved_cell(runs: Sequence[Result], nodes: int) -> str:
    return spread([run.solved(nodes) for run in runs]) if nodes in sizes_of(runs) else "–"


def percent(share: float) -> str:
    """Only a clean sweep reads 100."""
    return "100" if share == 1 else f"{min(100 * share, 99.9):.1f}"


def spread(shares: list[float]) -> str:
    each = f" ({', '.join(map(percent, shares))})" if len(shares) > 1 else ""
    return percent(float(np.mean(shares))) + each


def _caption(results: list[Result]) -> str:
    counts = {nodes: max(len(run.at(nodes)) for run in results) for nodes in sizes_of(results)}
    first, *later = (next(same) for _, same in groupby(counts, counts.get))
    caption = f"% of {counts[first]:,} circuits solved at each size: the mean, then each seed."
    fewer = "; ".join(f"{counts[nodes]:,} from N = {nodes:,}" for nodes in later)
    return f"{caption} Larger sizes have fewer circuits: {fewer}." if later else caption


def _text(name: str) -> str:
    """As code where that is safe, which it is not with a backtick or a bar."""
    return f"`{name}`" if re.fullmatch(r"[\w .,=\[\]+-]+", name) else markdown_text(name)


def _task(runs: Sequence[Result]) -> tuple[str, object]:
    task = runs[0].entry.recipe.task
    words = "" if task.tables else f", with {', '.join(task.operators)}"
    return markdown_text(describe_task(task.modulus, task.signature.words) + words), task.signature


def _at_depth(runs: list[Result], nodes: int, depth: int) -> str:
    shares = [s for run in runs if (s := run.right_at_depth(nodes, depth)) is not None]
    return percent(float(np.mean(shares))) if shares else ""
